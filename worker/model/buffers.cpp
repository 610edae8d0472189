#include "worker/model/buffers.hpp"

#include <algorithm>

namespace tandem::worker {
namespace {

std::size_t product_floats(const ShardShape& shape, int rows) {
  const int widest =
      std::max({shape.attention_columns(), shape.gdn_columns(), 2 * shape.mlp_size, shape.model.hidden_size});
  // The draft head's share is at most a row more than the head's.
  const std::size_t logits = std::size_t{kMaxRoundRows} * kernels::product_stride(shape.table_rows + 1);
  return std::max(kernels::product_floats(widest, rows), logits);
}

std::size_t scratch_bytes(const ShardShape& shape, const kernels::Backend& backend, int rows) {
  return std::max({backend.attention_scratch_bytes(shape.query_heads, shape.kv_heads, rows),
                   sizeof(float) * kernels::gdn_scratch_floats(shape.key_heads, shape.value_heads, rows),
                   sizeof(float) * shape.ranks * kMaxRoundRows * kernels::product_stride(shape.table_rows)});
}

template <typename T>
std::span<std::byte> part_of(T* all, int index, std::size_t count) {
  return std::as_writable_bytes(std::span(all + index * count, count));
}

}  // namespace

template <typename T>
T* Buffers::take(std::size_t count) {
  constexpr std::size_t kAlignment = 256;
  const std::size_t offset = bytes;
  bytes += round_up(count * sizeof(T), kAlignment);
  return base_ != nullptr ? reinterpret_cast<T*>(base_ + offset) : nullptr;
}

kernels::HalfRows Buffers::take_rows(int rows, int width) { return {take<Half>(std::size_t{1} * rows * width), width}; }

Buffers::Buffers(const ShardShape& shape, const kernels::Backend& backend, const Capacity& capacity, std::byte* base)
    : capacity(capacity),
      slot_heads(shape.gdn_layers * shape.value_heads),
      vocab_rows(shape.model.vocab_rows),
      base_(base),
      page_bytes_(std::size_t{1} * shape.kv_heads * kernels::head_page_bytes(capacity.kv_type)),
      table_stride_(ceil_div(shape.model.max_positions, kPageTokens)) {
  const std::size_t slots = capacity.slots;
  const int hidden = shape.model.hidden_size;
  pages_ = take<std::byte>(page_bytes_ * capacity.pages * shape.attention_layers);
  page_tables_ = take<int>(slots * table_stride_);
  gdn_states = take<kernels::GdnHeadState>(slots * slot_heads);
  gdn_logs = take<kernels::GdnLogRow>(slots * slot_heads * capacity.sequence_rows);
  token_counts = take<int>(slots * vocab_rows);
  biases = take<float>(slots * vocab_rows);
  mtp_states = take_rows(capacity.slots * capacity.sequence_rows, hidden);
  hidden_states = take_rows(capacity.slots * capacity.sequence_rows, hidden);

  const int rows = std::max(capacity.chunk, kMaxRoundRows);
  step = take<Step>(1);
  prompt_tokens = take<int>(rows + 1);
  rope_positions = take<int>(std::size_t{3} * (rows + 1));
  mask_words = ceil_div(vocab_rows, 32);
  masks = take<std::uint32_t>(slots * mask_words);
  sampled_tokens = take<int>(kMaxRoundRows);
  residual = take<float>(std::size_t{1} * rows * hidden);
  normed = take_rows(rows, hidden);
  inner = take_rows(rows, std::max({shape.mlp_size, shape.query_heads * kHeadDim, shape.value_heads * kGdnHeadDim}));
  mtp_input = take_rows(shape.mtp ? rows : 0, 2 * hidden);
  product = take<float>(product_floats(shape, rows));
  scratch = take<std::byte>(scratch_bytes(shape, backend, rows));
  cutoffs = take<float>(kMaxRoundRows);
  slice_summaries = take<kernels::RowSummary>(std::size_t{kMaxRoundRows} * kernels::kMaxSummarySlices);
  own_summaries = take<kernels::RowSummary>(kMaxRoundRows);
  all_summaries = take<kernels::RowSummary>(std::size_t{kMaxRoundRows} * shape.ranks);
  summary_floats = (shape.attention_layers - (shape.mtp ? 1 : 0)) * shape.kv_heads * kernels::kContentDims;
  query_sums = take<float>(summary_floats);
  summarized_pages = take<int>(kSummarizedPages);
  mean_keys = take<float>(std::size_t{kSummarizedPages} * summary_floats);
}

kernels::KvPages Buffers::kv_pages(int layer) const {
  return {capacity.kv_type, page_memory(layer, 0, 0).data(), page_tables_, table_stride_};
}

std::span<std::byte> Buffers::page_memory(int layer, int first, int count) const {
  return {pages_ + (std::size_t{1} * layer * capacity.pages + first) * page_bytes_, count * page_bytes_};
}

std::vector<std::span<std::byte>> Buffers::slot_memory(int slot) const {
  const std::size_t row_values = std::size_t{1} * capacity.sequence_rows * mtp_states.stride;
  return {recurrent_memory(slot), part_of(token_counts, slot, vocab_rows), part_of(mtp_states.data, slot, row_values),
          part_of(hidden_states.data, slot, row_values)};
}

std::span<std::byte> Buffers::recurrent_memory(int slot) const { return part_of(gdn_states, slot, slot_heads); }

}  // namespace tandem::worker
