// Carries out steps on a loaded shard. runner_prefill.cpp and runner_round.cpp have the two that run the model.
//
// The MTP layer reads each row's sample at the end of the step that drew it, before anyone knows which rows will be
// kept. That is sound because a kept draft equals its sample, and it lets the reply travel while the GPU works. The
// next round drafts from the state of the last row that was kept.
//
// So the MTP entry at a checkpoint's length was made from a token that a later prompt need not share. A checkpoint
// keeps the last hidden row, and a resume makes that one entry again, in a page of its own.
#pragma once

#include <memory>

#include "worker/cache/host_pages.hpp"
#include "worker/model/model.hpp"
#include "worker/step/slots.hpp"

namespace tandem::worker {

class Tower;

class Runner {
 public:
  /// `tower` is null without vision, and otherwise outlives the runner.
  Runner(Device& device, std::unique_ptr<Collective> collective, const ShardShape& shape, Shard shard,
         const Capacity& capacity, int vocab_size, const proto::Load& load, Tower* tower);

  proto::StepResult run(const proto::Configure& command);
  proto::StepResult run(const proto::Open& command);
  proto::StepResult run(const proto::Prefill& command);
  proto::StepResult run(const proto::Round& command);
  proto::StepResult run(const proto::SwapOut& command);
  proto::StepResult run(const proto::SwapIn& command);
  proto::StepResult run(const proto::Discard& command);
  proto::StepResult run(const proto::Checkpoint& command);
  proto::StepResult run(const proto::Resume& command);
  proto::StepResult run(const proto::Repage& command);
  proto::StepResult run(const proto::Shuttle& command);
  proto::StepResult run(const proto::Ping& command);

  [[nodiscard]] PagePool page_pool() const { return {buffers_, shape_.attention_layers}; }
  [[nodiscard]] const PagePool& host_pool() const { return host_pages_.pool(); }

 private:
  /// What a round's graph depends on.
  struct RoundShape {
    int sequences = 0;
    int width = 0;
    int mtp_drafts = 0;
    bool needs_cutoffs = false;
  };

  [[nodiscard]] RoundShape shape_of(const proto::Round& command);
  void commit(int slot_index, int keep);
  [[nodiscard]] SlotState state_of(int slot_index);
  [[nodiscard]] PagePool pool_in(proto::Tier tier) const;
  void plan_commit(int sequence, int slot_index, int keep);
  void plan_entry(int sequence, int width, const proto::RoundEntry& entry);
  void queue_commit_counts();
  void queue_round(const RoundShape& shape);
  void queue_mtp_advance(const RoundShape& shape);
  void replay(std::uint64_t key, const std::function<void()>& work);

  /// Checks the chunk, and uploads all but its pictures.
  void plan_chunk(const proto::Prefill& command);
  void splice_pictures(const proto::Prefill& command, const kernels::Partials& embedded);
  void advance_mtp(const proto::Prefill& command, kernels::HalfRows hidden, const int* rope_positions);
  void score(const proto::Prefill& command, kernels::HalfRows hidden, proto::SequenceResult& result);

  static proto::Sample to_sample(const kernels::RowSample& row, int top_logprobs);
  [[nodiscard]] kernels::RowRequest request_for(int slot_index, int position);
  [[nodiscard]] int mtp_state_row(int slot_index, int row) const;
  void clear_step();
  void upload_step();
  void begin_results(int rows);
  const StepRows& finish_results();

  Device& device_;
  kernels::Backend& backend_;
  std::unique_ptr<Collective> collective_;
  ShardShape shape_;
  Shard shard_;
  bool graphs_;
  kernels::Memory memory_;
  Buffers buffers_;
  Model model_;
  Slots slots_;
  HostPages host_pages_;
  Tower* tower_;
  Picture encoded_;  ///< Without its pixels: the one whose rows the tower holds.
  const float* encoded_rows_ = nullptr;
  Step step_{};  ///< The host's copy.
};

}  // namespace tandem::worker
