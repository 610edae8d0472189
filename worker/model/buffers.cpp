#include "worker/model/buffers.hpp"

#include <algorithm>

#include "worker/device/device.hpp"

namespace tandem::worker {
namespace {

int widest_product(const ShardShape& shape) {
  return std::max({shape.attention_columns(), shape.gdn_columns(), 2 * shape.mlp_size, shape.model.hidden_size,
                   shape.drafter_outputs});
}

/// The experts that a row passes through; 0 in a dense model.
int row_experts(const ShardShape& shape) { return shape.model.experts.count > 0 ? shape.model.experts.chosen + 1 : 0; }

/// As many values as any expert's matrix can have inputs or outputs, for each row and each of its experts.
std::size_t expert_values(const ShardShape& shape, int rows) {
  return std::size_t{1} * rows * row_experts(shape) * std::max(shape.model.hidden_size, shape.model.mlp_size);
}

std::size_t product_floats(const ShardShape& shape, int rows) {
  // The draft head's share is at most a row more than the head's.
  const std::size_t logits = std::size_t{kMaxRoundRows} * kernels::product_stride(shape.table_rows + 1);
  return std::max({kernels::product_floats(widest_product(shape), rows), expert_values(shape, rows), logits});
}

std::size_t scratch_bytes(const ShardShape& shape, const kernels::Backend& backend, int rows) {
  return std::max({backend.attention_scratch_bytes(shape.query_heads, shape.kv_heads, rows),
                   sizeof(float) * kernels::gdn_scratch_floats(shape.key_heads, shape.value_heads, rows),
                   sizeof(Half) * expert_values(shape, rows),
                   sizeof(float) * shape.ranks * kMaxRoundRows * kernels::product_stride(shape.table_rows)});
}

}  // namespace

Buffers::Buffers(const ShardShape& shape, const kernels::Backend& backend, const Capacity& capacity, Arena& arena)
    : capacity(capacity),
      slot_heads(shape.gdn_layers * shape.value_heads),
      vocab_rows(shape.model.vocab_rows),
      widest_product_(widest_product(shape)),
      product_floats_(product_floats(shape, capacity.pass_rows())),
      page_bytes_(std::size_t{1} * shape.kv_heads * kernels::head_page_bytes(capacity.kv_type)),
      table_stride_(ceil_div(shape.model.max_positions, kPageTokens)) {
  const std::size_t slots = capacity.slots;
  const int hidden = shape.model.hidden_size;
  pages_ = arena.take<std::byte>(page_bytes_ * capacity.pages * shape.kv_layers);
  page_tables_ = arena.take<int>(slots * table_stride_);
  gdn_states = arena.take<kernels::GdnHeadState>(slots * slot_heads);
  gdn_logs = arena.take<kernels::GdnLogRow>(slots * slot_heads * capacity.sequence_rows);
  token_counts = arena.take<int>(slots * vocab_rows);
  biases = arena.take<float>(slots * vocab_rows);

  const int rows = capacity.pass_rows();
  step = arena.take<Step>(1);
  prompt_tokens = arena.take<int>(rows + 1);
  rope_positions = arena.take<int>(rows + 1, kernels::kRopeAxes);
  mask_words = ceil_div(vocab_rows, 32);
  masks = arena.take<std::uint32_t>(slots * mask_words);
  sampled_tokens = arena.take<int>(kMaxRoundRows);
  residual = arena.take<float>(kMaxRoundRows + rows, hidden);
  normed = arena.take_rows(kMaxRoundRows + rows, hidden);
  inner = arena.take_rows(rows, std::max({std::max(row_experts(shape), 1) * shape.mlp_size,
                                          shape.query_heads * kHeadDim, shape.value_heads * kGdnHeadDim}));
  product = arena.take<float>(product_floats_);
  lane_sequences = arena.take<kernels::SequenceRows>(kLanes);
  scratch = arena.take<std::byte>(scratch_bytes(shape, backend, rows));
  routing = arena.take<std::byte>(row_experts(shape) > 0 ? kernels::Routing{shape.model.experts, rows}.bytes() : 0);
  cutoffs = arena.take<float>(kMaxRoundRows);
  slice_summaries = arena.take<kernels::RowSummary>(kMaxRoundRows, kernels::kMaxSummarySlices);
  own_summaries = arena.take<kernels::RowSummary>(kMaxRoundRows);
  all_summaries = arena.take<kernels::RowSummary>(kMaxRoundRows, shape.ranks);
  summary_floats = shape.attention_layers * shape.kv_heads * kernels::kContentDims;
  query_sums = arena.take<float>(summary_floats);
  summarized_pages = arena.take<int>(kSummarizedPages);
  mean_keys = arena.take<float>(kSummarizedPages, summary_floats);
}

std::span<std::byte> Buffers::spare_product(int rows) const {
  constexpr std::size_t kAlignedFloats = 64;
  const std::size_t used = round_up(kernels::product_floats(widest_product_, rows), kAlignedFloats);
  return std::as_writable_bytes(std::span(product, product_floats_).subspan(std::min(used, product_floats_)));
}

kernels::KvPages Buffers::kv_pages(int layer) const {
  return {capacity.kv_type, page_memory(layer, 0, 0).data(), page_tables_, table_stride_};
}

std::span<std::byte> Buffers::page_memory(int layer, int first, int count) const {
  return {pages_ + (std::size_t{1} * layer * capacity.pages + first) * page_bytes_, count * page_bytes_};
}

std::span<std::byte> Buffers::recurrent_memory(int slot) const {
  return std::as_writable_bytes(std::span(gdn_states + std::ptrdiff_t{slot} * slot_heads, slot_heads));
}

}  // namespace tandem::worker
