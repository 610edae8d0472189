// Carries out steps on a loaded shard. runner_prefill.cpp and runner_round.cpp have the two that run the model.
#pragma once

#include <memory>
#include <optional>

#include "worker/cache/host_pages.hpp"
#include "worker/draft/drafter.hpp"
#include "worker/model/model.hpp"
#include "worker/step/graphs.hpp"
#include "worker/step/slots.hpp"

namespace tandem::worker {

class Tower;

class Runner {
 public:
  /// The drafter outlives the runner, as does the tower, which is null without vision.
  Runner(Device& device, std::unique_ptr<Collective> collective, const ShardShape& shape, Shard shard, Drafter& drafter,
         const Capacity& capacity, const proto::Load& load, Tower* tower);

  /// The memory that a runner allocates.
  static std::size_t bytes(const ShardShape& shape, const kernels::Backend& backend, Drafter& drafter,
                           const Capacity& capacity);

  proto::StepResult run(const proto::Configure& command);
  proto::StepResult run(const proto::Open& command);
  proto::StepResult run(const proto::Prefill& command);
  proto::StepResult run(const proto::Round& command);
  proto::StepResult run(const proto::Snapshot& command);
  proto::StepResult run(const proto::Restore& command);
  proto::StepResult run(const proto::Repage& command);
  proto::StepResult run(const proto::Ping& command);

  [[nodiscard]] PagePool page_pool() const { return {buffers_, shape_.kv_layers}; }
  [[nodiscard]] int max_drafts() const { return drafter_.max_drafts(); }
  HostPages& host_pages() { return host_pages_; }

 private:
  struct ChunkProgress {
    int slot = 0;
    int position = 0;
    std::size_t rows = 0;
    int layers = 0;  ///< Those that it has been through.

    bool operator==(const ChunkProgress&) const = default;
  };

  [[nodiscard]] RoundShape shape_of(const proto::Round& command);
  void commit(int slot_index, int keep);
  void plan_commit(int sequence, int slot_index, int keep);
  void plan_entry(int sequence, int width, const proto::RoundEntry& entry);
  void queue_commit_counts();
  void queue_round(const RoundShape& shape);

  /// Checks the chunk, and uploads all but its pictures.
  void plan_chunk(const proto::Prefill& command);
  void splice_pictures(const proto::Prefill& command, const kernels::Partials& embedded);
  proto::StepResult finish_chunk(const proto::Prefill& command, kernels::HalfRows hidden);
  void score(const proto::Prefill& command, kernels::HalfRows hidden, proto::SequenceResult& result);

  static proto::Sample to_sample(const kernels::RowSample& row, int top_logprobs);
  [[nodiscard]] kernels::RowRequest request_for(int slot_index, int position);
  void clear_step();
  void upload_step();
  void begin_results(int rows);
  const StepRows& finish_results();

  Device& device_;
  kernels::Backend& backend_;
  std::unique_ptr<Collective> collective_;
  ShardShape shape_;
  Shard shard_;
  Drafter& drafter_;
  Graphs graphs_;
  kernels::Memory memory_;
  Arena arena_;
  Buffers buffers_;
  Model model_;
  Slots slots_;
  DraftContext draft_context_{backend_, *collective_, model_, buffers_, slots_, graphs_};
  HostPages host_pages_;
  Tower* tower_;
  Picture encoded_;  ///< Without its pixels: the one whose rows the tower holds.
  const float* encoded_rows_ = nullptr;
  std::optional<ChunkProgress> paused_;
  bool drafts_have_failed_ = false;
  Step step_{};  ///< The host's copy.
};

}  // namespace tandem::worker
