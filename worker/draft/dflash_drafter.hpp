// Drafts with DFlash2, a small model of its own that writes a whole block of drafts in one pass.
//
// Its *context* is the model's residual after a few layers, the *taps*. A matrix joins those into one vector for each
// token, from which every drafter layer makes a key and a value. Only a window of them is kept, in rings.
//
// A block is the anchor and a mask token for each draft. Its rows attend to the context and to each other. The head
// gives each row some candidates, and a selector chooses among those from left to right, knowing the draft before.
//
// A round's rows are stored in the rings before anyone knows which will be kept; the next round overwrites the others.
#pragma once

#include <memory>
#include <vector>

#include "kernels/dflash.hpp"
#include "worker/draft/dflash_weights.hpp"
#include "worker/draft/draft_head.hpp"

namespace tandem::worker {

class DflashDrafter final : public Drafter {
 public:
  DflashDrafter(kernels::Backend& backend, std::unique_ptr<DflashFile> file, const proto::DrafterSpec& spec, int rank,
                int ranks);

  [[nodiscard]] int max_drafts() const override { return proto::most_drafts(proto::DrafterKind::kDflash); }
  [[nodiscard]] int widest_product() const override { return shape_.widest_product(); }

  void load(ShardLoader& loader) override;
  void lay_out(Arena& arena, const Capacity& capacity) override;

  [[nodiscard]] std::size_t appendix_bytes() const override { return rings_.slot_bytes(); }
  [[nodiscard]] void* appendix(int slot_index) const override { return rings_.header(slot_index); }
  void resume(const DraftContext& context, int slot_index, int next_token) override;

  void read_layer(const DraftContext& context, const LayerInput& input, const proto::Prefill* chunk) override;
  void read_chunk(const DraftContext& context, const proto::Prefill& chunk, kernels::HalfRows hidden) override;
  void plan_round(const DraftContext& context, const proto::Round& round, const RoundShape& shape,
                  const Step& step) override;
  void draft(const DraftContext& context, const RoundShape& shape) override;
  void read_round(const DraftContext& context, const RoundShape& shape) override;

  /// Those of the last round that had drafts, by the rows of its blocks.
  [[nodiscard]] const kernels::DraftCandidates& candidates() const { return candidates_; }

 private:
  /// Everything that varies within one of the drafter's graphs.
  struct Plan {
    PerSequence<kernels::SequenceRows> verified;  ///< The model's rows.
    PerSequence<kernels::SequenceRows> blocks;
    PerRow<int> block_tokens;
    PerRow<kernels::RowRequest> short_lists;  ///< They ask the head for each block row's candidates.
  };

  [[nodiscard]] kernels::NormWeights norm(const float* weight) const;
  /// A chunk's earlier rows will have left the window before a draft or a checkpoint needs it.
  [[nodiscard]] int first_needed_row(const proto::Prefill& chunk) const;
  void start_rings(const DraftContext& context, int slot_index, int position) const;
  void store_context(const DraftContext& context, kernels::HalfRows taps, const kernels::Batch& batch,
                     int first_row) const;
  [[nodiscard]] kernels::StoreInRings ring_store(const kernels::Partials& projected, const kernels::Batch& batch,
                                                 int first_layer, int layers) const;

  /// These take the blocks' rows from one norm to the next, in Buffers::residual and Buffers::normed.
  void attend(const DraftContext& context, const kernels::Batch& batch, int layer) const;
  void feed_forward(const DraftContext& context, const kernels::Batch& batch, int layer) const;
  [[nodiscard]] kernels::Convolution begin_sublayer(const DraftContext& context, const kernels::Batch& batch,
                                                    const DflashSublayer& weights) const;
  void end_sublayer(const DraftContext& context, const kernels::Convolution& convolution, const DflashSublayer& weights,
                    const DflashSublayer& next) const;
  void select_drafts(const DraftContext& context, const kernels::Batch& batch, int round_width) const;
  /// All ranks' `rows` added up, in `summed_`. There are at most kMaxRoundRows.
  [[nodiscard]] kernels::Partials sum_over_ranks(const DraftContext& context, const kernels::Partials& rows,
                                                 int count) const;

  std::unique_ptr<kernels::DflashOps> ops_;
  std::unique_ptr<DflashFile> file_;
  DflashShape shape_;
  std::vector<int> vocabulary_;
  bool is_small_;  ///< Too small to gain by 4 bits.
  bool as_stored_;
  std::uint64_t identity_;  ///< For RingHeader::owner.

  WeightStore store_;
  DflashWeights weights_;
  DraftHead head_;

  kernels::Rings rings_;
  kernels::HalfRows taps_;  ///< A round's rows, then the needed ones of a chunk, which last while it is paused.
  Plan* plan_ = nullptr;
  kernels::HalfRows convolved_;
  float* dynamic_ = nullptr;
  kernels::HalfRows queries_;
  kernels::SpanResult* span_results_ = nullptr;
  kernels::HalfRows inner_;  ///< The input of the product that ends a sublayer.
  float* summed_ = nullptr;
  kernels::DraftCandidates candidates_;
  float* predecessors_ = nullptr;  ///< The candidates' rows of the codebooks.
  float* successors_ = nullptr;
};

}  // namespace tandem::worker
