// All of the model's memory on a rank but its weights, laid out once in a single allocation, so that no step allocates.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "worker/model/arena.hpp"
#include "worker/model/shard.hpp"
#include "worker/model/step.hpp"

namespace tandem::worker {

struct Capacity {
  kernels::KvType kv_type = kernels::KvType::kInt8;
  int sequence_rows = 1;  ///< The most that one sequence has in a round.
  int chunk = 0;
  int slots = 0;
  int pages = 0;

  /// The most rows that pass through the model together.
  [[nodiscard]] int pass_rows() const { return std::max(chunk, kMaxRoundRows); }
};

class Buffers {
 public:
  static constexpr int kSummarizedPages = 16;  ///< Whose mean keys are taken at once.

  Buffers(const ShardShape& shape, const kernels::Backend& backend, const Capacity& capacity, Arena& arena);

  [[nodiscard]] kernels::KvPages kv_pages(int layer) const;
  /// The memory of `count` pages in a row, of one layer.
  [[nodiscard]] std::span<std::byte> page_memory(int layer, int first, int count) const;
  /// From a page of one layer to the same page of the next.
  [[nodiscard]] std::size_t layer_pitch() const { return page_bytes_ * capacity.pages; }
  [[nodiscard]] int* page_table(int slot) const { return page_tables_ + std::ptrdiff_t{slot} * table_stride_; }
  [[nodiscard]] std::span<std::byte> recurrent_memory(int slot) const;

  /// The end of `product`, which a layer's products of up to `rows` rows leave alone.
  [[nodiscard]] std::span<std::byte> spare_product(int rows) const;

  Capacity capacity;

  // Kept from step to step.
  int slot_heads = 0;  ///< GDN heads in a slot, over all layers.
  kernels::GdnHeadState* gdn_states = nullptr;
  kernels::GdnLogRow* gdn_logs = nullptr;
  int vocab_rows = 0;
  int* token_counts = nullptr;  ///< [slot][vocab_rows].
  float* biases = nullptr;      ///< Likewise; valid for the slots that have any.

  // Valid within a step.
  Step* step = nullptr;
  int* prompt_tokens = nullptr;   ///< A chunk, and the token after it.
  int* rope_positions = nullptr;  ///< Three for each of those, if the chunk has pictures.
  int mask_words = 0;
  std::uint32_t* masks = nullptr;  ///< [slot][mask_words].
  int* sampled_tokens = nullptr;
  float* residual = nullptr;  ///< A round's rows, then a chunk's, which last while it is paused.
  kernels::HalfRows normed;   ///< Likewise.
  kernels::HalfRows inner;    ///< The input of the product that ends a mixer, an MLP or the experts.
  float* product = nullptr;
  kernels::SequenceRows* lane_sequences = nullptr;  ///< [kLanes]: the parts of a chunk that is cut.
  std::byte* scratch = nullptr;                     ///< For a mixer, the experts, or whole rows of logits.
  std::byte* routing = nullptr;
  float* cutoffs = nullptr;
  kernels::RowSummary* slice_summaries = nullptr;
  kernels::RowSummary* own_summaries = nullptr;
  kernels::RowSummary* all_summaries = nullptr;
  int summary_floats = 0;  ///< A vector for each KV head of each of the model's attention layers.
  float* query_sums = nullptr;
  int* summarized_pages = nullptr;
  float* mean_keys = nullptr;  ///< [kSummarizedPages][summary_floats].

 private:
  int widest_product_;  ///< In outputs, among a layer's.
  std::size_t product_floats_;
  std::size_t page_bytes_;  ///< Of one layer.
  int table_stride_;
  std::byte* pages_ = nullptr;  ///< [layer][page].
  int* page_tables_ = nullptr;
};

}  // namespace tandem::worker
