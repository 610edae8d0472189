// All of a rank's memory but its weights, laid out once in a single allocation, so that no step allocates.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "worker/model/shard.hpp"
#include "worker/model/step.hpp"

namespace tandem::worker {

struct Capacity {
  kernels::KvType kv_type = kernels::KvType::kInt8;
  int sequence_rows = 1;  ///< The most that one sequence has in a round.
  int chunk = 0;
  int slots = 0;
  int pages = 0;
};

class Buffers {
 public:
  static constexpr int kSummarizedPages = 16;  ///< Whose mean keys are taken at once.

  /// Lays the buffers out from `base`. With a null one, only `bytes` means anything.
  Buffers(const ShardShape& shape, const kernels::Backend& backend, const Capacity& capacity, std::byte* base);

  [[nodiscard]] kernels::KvPages kv_pages(int layer) const;
  /// The memory of `count` pages in a row, of one layer.
  [[nodiscard]] std::span<std::byte> page_memory(int layer, int first, int count) const;
  /// From a page of one layer to the same page of the next.
  [[nodiscard]] std::size_t layer_pitch() const { return page_bytes_ * capacity.pages; }
  [[nodiscard]] int* page_table(int slot) const { return page_tables_ + std::ptrdiff_t{slot} * table_stride_; }
  /// All that a slot holds once it is committed. Zeros start a sequence.
  [[nodiscard]] std::vector<std::span<std::byte>> slot_memory(int slot) const;

  [[nodiscard]] std::span<std::byte> recurrent_memory(int slot) const;

  Capacity capacity;
  std::size_t bytes = 0;

  // Kept from step to step.
  int slot_heads = 0;  ///< GDN heads in a slot, over all layers.
  kernels::GdnHeadState* gdn_states = nullptr;
  kernels::GdnLogRow* gdn_logs = nullptr;
  int vocab_rows = 0;
  int* token_counts = nullptr;      ///< [slot][vocab_rows].
  float* biases = nullptr;          ///< Likewise; valid for the slots that have any.
  kernels::HalfRows mtp_states;     ///< [slot][sequence_rows]: the MTP layer's output for each row of the last round.
  kernels::HalfRows hidden_states;  ///< Likewise its input, the model's own output, which a checkpoint needs.

  // Valid within a step.
  Step* step = nullptr;
  int* prompt_tokens = nullptr;   ///< A chunk, and the token after it.
  int* rope_positions = nullptr;  ///< Three for each of those, if the chunk has pictures.
  int mask_words = 0;
  std::uint32_t* masks = nullptr;  ///< [slot][mask_words].
  int* sampled_tokens = nullptr;
  float* residual = nullptr;
  kernels::HalfRows normed;
  kernels::HalfRows inner;      ///< The input of the product that ends a mixer or an MLP.
  kernels::HalfRows mtp_input;  ///< Embedding, then hidden state.
  float* product = nullptr;
  std::byte* scratch = nullptr;  ///< For a mixer, or for all ranks' logits.
  float* cutoffs = nullptr;
  kernels::RowSummary* slice_summaries = nullptr;
  kernels::RowSummary* own_summaries = nullptr;
  kernels::RowSummary* all_summaries = nullptr;
  int summary_floats = 0;  ///< A vector for each KV head of each attention layer but the MTP layer.
  float* query_sums = nullptr;
  int* summarized_pages = nullptr;
  float* mean_keys = nullptr;  ///< [kSummarizedPages][summary_floats].

 private:
  template <typename T>
  T* take(std::size_t count);
  kernels::HalfRows take_rows(int rows, int width);

  std::byte* base_;
  std::size_t page_bytes_;  ///< Of one layer.
  int table_stride_;
  std::byte* pages_ = nullptr;  ///< [layer][page].
  int* page_tables_ = nullptr;
};

}  // namespace tandem::worker
