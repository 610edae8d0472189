// One rank. It carries out commands and decides nothing: given the same commands, every rank does the same thing.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "proto/messages.hpp"
#include "worker/device/device.hpp"
#include "worker/draft/drafter.hpp"

namespace tandem {
class VisionFile;
}

namespace tandem::worker {

class LowBitSurvey;
class Runner;
class Mover;
class Tower;
class FingerprintedFile;

namespace self_check {
class MatrixSamples;
}

/// Every function throws Error for a command that is out of order or out of range, or that cannot be carried out.
class Worker {
 public:
  Worker(Device& device, int rank, int ranks);
  ~Worker();

  proto::Footprint measure(const proto::Measure& command);
  proto::FormTimes time_forms();
  proto::Checked check(const proto::Check& command);
  proto::Ready load(const proto::Load& command, const std::function<void(double fraction)>& on_progress);
  /// For any other command.
  proto::StepResult step(const proto::Command& command);

  /// Once a model is measured.
  [[nodiscard]] const Drafter& drafter() const { return *drafter_; }

 private:
  /// Counts the weights in their default arrangement, and keeps samples of them.
  void survey_weights();
  Shard load_weights(const proto::Arrangement& arrangement, const std::function<void(double fraction)>& on_progress);
  [[nodiscard]] std::size_t tower_budget(bool on_host) const;
  void load_tower(Collective& collective, const CollectiveOptions& limits, bool on_host);
  /// Returns what the cache folder holds.
  std::vector<proto::DiskEntry> start_mover(const proto::Load& command);

  Device& device_;
  int rank_;
  int ranks_;
  proto::Measure settings_;
  std::shared_ptr<FingerprintedFile> file_;
  std::optional<ShardShape> shape_;
  WeightBytes weight_bytes_;
  std::unique_ptr<self_check::MatrixSamples> samples_;  ///< From measure() until load().
  std::unique_ptr<LowBitSurvey> low_bit_;               ///< Likewise.
  proto::Leeway leeway_;
  std::unique_ptr<Drafter> drafter_;
  std::unique_ptr<VisionFile> vision_file_;  ///< Null without vision, as is the tower.
  std::unique_ptr<Tower> tower_;
  std::unique_ptr<Runner> runner_;
  std::unique_ptr<Mover> mover_;
};

}  // namespace tandem::worker
