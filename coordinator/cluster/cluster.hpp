// The worker processes as one unit: they start together, take the same steps, and are killed together.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/plan/memory_plan.hpp"
#include "coordinator/plan/placement.hpp"
#include "proto/messages.hpp"

namespace tandem::cluster {

using CommandBody = decltype(proto::Command::body);

struct ClusterOptions {
  plan::Placement placement;
  /// The model, --kv-dtype and --collective.
  proto::Measure model;
  std::string model_name;     ///< ModelFile::name().
  int model_max_context = 0;  ///< ModelConfig::max_positions.
  plan::MemoryOptions memory;
  std::string cache_dir{};       ///< --cache-dir, or empty.
  std::string kernels = "auto";  ///< --kernels: "auto", "native" or "volta".
  bool cuda_graphs = true;
  std::string self_check = "auto";  ///< --self-check: "auto", "always" or "off".
  std::string worker_metrics_host = "127.0.0.1";
  int worker_metrics_port = 0;                            ///< Rank r listens on this + r; 0 means any free port.
  std::optional<std::chrono::milliseconds> step_timeout;  ///< Unset follows the step's size.
  std::filesystem::path worker_program = plan::default_worker_program();
};

struct WorkerStatus {
  int rank = 0;
  int pid = 0;
  std::string metrics_url;
};

struct SelfCheck {
  std::string summary{};                    ///< Empty on the CPU.
  std::vector<std::string> replacements{};  ///< What failed, and without which route it passes.
  std::vector<std::string> avoided_routes{};
};

struct ClusterStatus {
  plan::MemoryPlan memory;
  std::string collective;  ///< As in proto::Ready, like `kernels`.
  std::string kernels;
  std::string launch_configuration;  ///< Empty on the CPU.
  std::vector<WorkerStatus> workers;
  std::vector<std::vector<proto::DiskEntry>> disk_entries{};  ///< What each rank found at its start.
  std::string probe{};                                        ///< As in proto::Ready, like `graphs`.
  proto::GraphRoom graphs{};
  SelfCheck self_check{};
  std::vector<std::string> slower_routes{};  ///< Avoided since their stand-ins are faster on these cards.
  std::uint64_t model_bytes = 0;             ///< Of its files. It tells quantizations of one model apart.
};

/// A fault is a worker that exits, fails, misses its deadline or disagrees with another. The call that finds one kills
/// every rank and throws Error with the cause, and the cluster takes no steps until restart(). Destroying it kills
/// them too.
class Cluster {
 public:
  virtual ~Cluster() = default;

  /// Any thread may call these two; the rest belong to the step thread. The status is that of the first start.
  [[nodiscard]] virtual const ClusterStatus& status() const = 0;
  /// Ends the current wait() or else the next one.
  virtual void wake() = 0;

  /// Starts a step on all ranks. One step is under way at a time.
  virtual void send(CommandBody command) = 0;
  /// Returns the step's result, or nothing if wake() came first. With no step under way it watches the workers for a
  /// moment.
  virtual std::optional<proto::StepResult> wait() = 0;
  /// How long the latest step may take before it counts as a fault.
  [[nodiscard]] virtual std::chrono::duration<double> step_timeout() const = 0;

  /// Between steps: ends the workers, which frees their cards. Until restart(), wait() only waits for a wake().
  virtual void stop() = 0;
  /// After a fault or stop(): starts new workers with the same memory plan and launch configuration. They hold no
  /// sequence, and die with the calling thread. Each wake() meanwhile calls `on_wake`, which may throw to give up.
  /// Throws ModelChanged rather than load other weights.
  virtual ClusterStatus restart(const std::function<void()>& on_wake) = 0;

  /// A whole step, for a caller that has nothing to do meanwhile.
  proto::StepResult run(CommandBody command);
};

/// Starts the workers, logs the memory plan and the load's progress, and returns when they are ready. Throws Error if
/// they cannot be. Call it on the main thread: a worker dies with the thread that started it.
std::unique_ptr<Cluster> start_cluster(const ClusterOptions& options);

}  // namespace tandem::cluster
