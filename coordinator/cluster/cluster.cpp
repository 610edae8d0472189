#include "coordinator/cluster/cluster.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "common/limits.hpp"
#include "common/link_error.hpp"
#include "coordinator/cluster/launch_tuning.hpp"
#include "coordinator/cluster/model_files.hpp"
#include "coordinator/cluster/model_plan.hpp"
#include "coordinator/cluster/self_check.hpp"
#include "coordinator/cluster/worker_group.hpp"

namespace tandem::cluster {
namespace {

using Clock = WorkerGroup::Clock;
using Seconds = std::chrono::duration<double>;

constexpr std::chrono::milliseconds kIdleWait{500};
constexpr int kProgressPercentStep = 10;

/// Many times what a step should take, since a slow step must never be taken for a hang.
Seconds default_step_timeout(const CommandBody& command, bool on_cpu, std::uint64_t weight_bytes) {
  constexpr double kLeastSeconds = 60;
  constexpr double kDepthThatDoublesCost = 32768;
  double rows = 0;
  const auto add_rows = [&](std::size_t count, int position) {
    rows += static_cast<double>(count) * (1 + position / kDepthThatDoublesCost);
  };
  if (const auto* prefill = std::get_if<proto::Prefill>(&command)) {
    add_rows(prefill->tokens.size(), prefill->position);
    for (const auto& [first_row, picture] : prefill->pictures) add_rows(picture.cells(), picture.cells());
  }
  if (const auto* round = std::get_if<proto::Round>(&command)) {
    for (const auto& entry : round->entries) add_rows(entry.rows(), entry.position);
  }
  const double seconds_per_row_and_gigabyte = on_cpu ? 1 : 0.005;
  return Seconds(kLeastSeconds + rows * (1 + static_cast<double>(weight_bytes) / 1e9) * seconds_per_row_and_gigabyte);
}

/// Logs how far the slowest rank has loaded.
class LoadProgress {
 public:
  explicit LoadProgress(int ranks) : fractions_(ranks) {}

  void operator()(int rank, double fraction) {
    fractions_[rank] = fraction;
    const int percent = static_cast<int>(100 * std::ranges::min(fractions_));
    if (percent / kProgressPercentStep <= shown_percent_ / kProgressPercentStep) return;
    if (Clock::now() - shown_at_ < std::chrono::seconds(1) && percent < 100) return;
    spdlog::info("Loading weights: {}%", percent);
    shown_percent_ = percent;
    shown_at_ = Clock::now();
  }

 private:
  std::vector<double> fractions_;
  int shown_percent_ = 0;
  Clock::time_point shown_at_ = Clock::now();
};

/// The warm-up has loaded libraries and kernels, which take memory that the plan can only estimate.
void log_graph_room(const proto::GraphRoom& room, const plan::MemoryPlan& memory) {
  constexpr std::uint64_t kLeastSpareMib = 64;
  if (room.round_bytes > 0) {
    spdlog::info("CUDA graphs: up to {} MiB; a round's takes {:.1f} MiB", room.graph_bytes / plan::kMib,
                 static_cast<double>(room.round_bytes) / plan::kMib);
  }
  if (room.spare_bytes >= kLeastSpareMib * plan::kMib) return;
  spdlog::warn(
      "A rank has only {} MiB to spare after its warm-up; if workers run out of memory, give a --kv-capacity below {}",
      room.spare_bytes / plan::kMib, memory.pages * kPageTokens);
}

class ProcessCluster final : public Cluster {
 public:
  explicit ProcessCluster(ClusterOptions options) : options_(std::move(options)) {
    spawn(status_);
    const std::vector<proto::Footprint> footprints = measure();
    files_ = ModelFiles(footprints[0].files);
    status_.model_bytes = files_.bytes();
    status_.memory = plan_model(options_, *workers_, footprints);
    for (const std::string& line : describe(status_.memory)) spdlog::info("{}", line);
    if (options_.memory.kvmem && status_.memory.window.pages == 0) {
      spdlog::warn("--kvmem has no effect: the whole context fits in --kv-capacity");
    }
    if (!options_.placement.on_cpu()) check_kernels();
    tune(load(status_));
  }

  [[nodiscard]] const ClusterStatus& status() const override { return status_; }
  void wake() override { wake_event_.set(); }

  void send(CommandBody command) override {
    timeout_ = options_.step_timeout
                   ? Seconds(*options_.step_timeout)
                   : default_step_timeout(command, options_.placement.on_cpu(), status_.memory.ranks[0].weights);
    deadline_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(timeout_);
    in_step_ = true;
    killing_on_fault([&] { workers_->broadcast(std::move(command)); });
  }

  std::optional<proto::StepResult> wait() override {
    std::optional<proto::StepResult> result;
    killing_on_fault([&] {
      if (in_step_) {
        result = await_step();
      } else if (workers_) {
        workers_->watch(Clock::now() + kIdleWait);
      } else if (is_readable(wake_event_.descriptor(), kIdleWait)) {
        wake_event_.clear();
      }
    });
    if (result) in_step_ = false;
    return result;
  }

  [[nodiscard]] Seconds step_timeout() const override { return timeout_; }
  void stop() override { workers_.reset(); }

  ClusterStatus restart(const std::function<void()>& on_wake) override {
    ClusterStatus status = status_;
    on_wake_ = on_wake;
    in_step_ = false;
    killing_on_fault([&] {
      files_.require_unchanged();
      spawn(status);
      // Only a restart that succeeds keeps to host memory, since that route may be the one that cannot start.
      const bool avoids_link = std::exchange(avoids_link_, false);
      files_.require_same(measure(avoids_link)[0].files);
      load(status);
      files_.require_unchanged();  // One may have changed while it was read.
      avoids_link_ = avoids_link;
      if (tuned_) workers_->ask<proto::StepResult>(*tuned_, on_wake_);
    });
    return status;
  }

 private:
  void spawn(ClusterStatus& status) {
    const std::vector<proto::Hello> hellos = workers_.emplace(options_, wake_event_).connect(on_wake_);
    status.workers.clear();
    for (int rank = 0; rank < workers_->ranks(); ++rank) {
      status.workers.push_back({.rank = rank, .pid = workers_->pid(rank), .metrics_url = hellos[rank].metrics_url});
    }
  }

  std::vector<proto::Footprint> measure(bool through_host = false) {
    proto::Measure command = options_.model;
    if (through_host) command.route = proto::Route::kHost;
    return workers_->ask<proto::Footprint>(command, on_wake_);
  }

  void check_kernels() {
    const StartCache cache(StartCache::default_folder(), self_check_key(options_), kPassedSelfCheck);
    status_.self_check = run_self_check(options_.self_check, cache, [this](const proto::Check& command) {
      return workers_->ask<proto::Checked>(command);
    });
  }

  /// Returns rank 0's reply.
  proto::Ready load(ClusterStatus& status) {
    const Clock::time_point start = Clock::now();
    const plan::MemoryPlan& memory = status.memory;
    const proto::Load command{.max_context = memory.max_context,
                              .pages = memory.pages + memory.state_pages,
                              .slots = memory.slots,
                              .prefill_chunk = memory.prefill_chunk,
                              .cuda_graphs = options_.cuda_graphs,
                              .host_pages = memory.host_pages + memory.swap_pages,
                              .cache_dir = options_.cache_dir,
                              .avoided_routes = status.self_check.avoided_routes,
                              .graph_bytes = memory.graph_bytes,
                              .most_bytes = options_.memory.rank_mib.value_or(0) * plan::kMib,
                              .arrangement = memory.arrangement};
    std::vector<proto::Ready> replies = workers_->ask<proto::Ready>(command, on_wake_, LoadProgress(workers_->ranks()));
    status.disk_entries.clear();
    for (proto::Ready& reply : replies) status.disk_entries.push_back(std::move(reply.disk_entries));
    const proto::Ready& ready = replies.front();
    status.collective = route_ = ready.collective;
    status.kernels = ready.kernels;
    status.probe = ready.probe;
    status.graphs = ready.graphs;
    spdlog::info("Loaded in {:.1f} s; kernels: {}; collective: {}{}", Seconds(Clock::now() - start).count(),
                 ready.kernels, ready.collective, ready.probe.empty() ? "" : " (" + ready.probe + ")");
    record_use(replies, status.memory);
    if (!options_.placement.on_cpu()) log_graph_room(ready.graphs, memory);
    return ready;
  }

  void tune(const proto::Ready& ready) {
    const std::vector<std::string>& names = ready.launch_configurations;
    if (names.empty()) return;
    const std::filesystem::path folder = StartCache::default_folder();
    StartKey key = launch_key(options_, status_.kernels);
    tuned_ = {.avoided_routes = status_.self_check.avoided_routes};
    Tuner tuner(*this, options_.model, *tuned_);
    tuner.choose_launch(names, {folder, key});
    status_.launch_configuration = names[tuned_->launch_configuration];
    for (const std::string& route : ready.rival_routes) {
      key.build += ", " + route;
      if (tuner.avoid_if_slower(route, {folder, key, kRouteChoice})) status_.slower_routes.push_back(route);
    }
  }

  void record_use(const std::vector<proto::Ready>& replies, plan::MemoryPlan& memory) const {
    const std::optional<int> rank_mib = options_.memory.rank_mib;
    for (int rank = 0; rank < workers_->ranks(); ++rank) {
      memory.ranks[rank].used = replies[rank].used;
      if (rank_mib && replies[rank].used > *rank_mib * plan::kMib) {
        spdlog::warn("Rank {} uses more than planned, and exceeds --device-memory-mib {}", rank, *rank_mib);
      }
    }
    spdlog::info("{}", describe_use(memory));
  }

  std::optional<proto::StepResult> await_step() {
    if (!workers_->collect(deadline_)) {
      if (Clock::now() < deadline_) return std::nullopt;
      throw Error(workers_->describe_silence(timeout_) + "; if it is only slow, raise --step-timeout-ms" +
                  (uses_gpu_link() ? "; if the GPUs' link is at fault, give --collective host" : ""));
    }
    std::vector<proto::StepResult> results = workers_->take<proto::StepResult>();
    for (std::size_t rank = 1; rank < results.size(); ++rank) {
      results[0].transferring |= results[rank].transferring;
      std::ranges::copy(results[rank].failed_moves, std::back_inserter(results[0].failed_moves));
      std::vector<float>& ratings = results[0].page_ratings;
      if (results[rank].digest != results[0].digest || results[rank].page_ratings.size() != ratings.size()) {
        throw LinkError(fmt::format("ranks 0 and {} produced different tokens or sums", rank));
      }
      std::ranges::transform(ratings, results[rank].page_ratings, ratings.begin(), std::plus());
    }
    return std::move(results[0]);
  }

  [[nodiscard]] bool uses_gpu_link() const {
    return route_.find("mailbox") != std::string::npos || route_.find("nccl") != std::string::npos;
  }

  /// A link that lost one write will lose more, and host memory gives the same bits. Returns advice to append.
  std::string distrust_link() {
    if (!uses_gpu_link()) return {};
    if (options_.model.route != proto::Route::kAuto) return "; if it happens again, give --collective host";
    avoids_link_ = true;
    return "; the GPUs will exchange through host memory, as with --collective host";
  }

  template <typename Action>
  void killing_on_fault(Action action) {
    try {
      action();
    } catch (const LinkError& error) {
      workers_->kill_all();
      throw Error(error.what() + distrust_link());
    } catch (...) {
      if (workers_) workers_->kill_all();
      throw;
    }
  }

  ClusterOptions options_;
  Event wake_event_;
  std::optional<WorkerGroup> workers_;
  std::function<void()> on_wake_ = [] {};  ///< While workers start.
  std::optional<proto::Configure> tuned_;
  ClusterStatus status_;
  ModelFiles files_;
  std::string route_;  ///< The collective of the latest workers.
  bool avoids_link_ = false;

  // The step under way.
  bool in_step_ = false;
  Seconds timeout_{};
  Clock::time_point deadline_;
};

}  // namespace

proto::StepResult Cluster::run(CommandBody command) {
  send(std::move(command));
  std::optional<proto::StepResult> result;
  while (!result) result = wait();
  return std::move(*result);
}

std::unique_ptr<Cluster> start_cluster(const ClusterOptions& options) {
  return std::make_unique<ProcessCluster>(options);
}

}  // namespace tandem::cluster
