// The worker processes and the channel to them, below the meaning of any message.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/error.hpp"
#include "common/os/event.hpp"
#include "common/os/private_folder.hpp"
#include "common/os/process.hpp"
#include "coordinator/cluster/cluster.hpp"
#include "proto/channel.hpp"

namespace tandem::cluster {

/// Functions throw Error when a rank exits, reports a Failure or answers the wrong step.
class WorkerGroup {
 public:
  using Clock = std::chrono::steady_clock;

  using OnWake = std::function<void()>;
  using OnProgress = std::function<void(int rank, double fraction)>;

  /// `wake_event` must outlive the group.
  WorkerGroup(const ClusterOptions& options, const Event& wake_event);
  WorkerGroup(const WorkerGroup&) = delete;
  WorkerGroup& operator=(const WorkerGroup&) = delete;
  ~WorkerGroup() { kill_all(); }

  [[nodiscard]] int ranks() const { return static_cast<int>(processes_.size()); }
  [[nodiscard]] int pid(int rank) const { return processes_[rank].pid(); }

  /// Waits until every rank has connected. Nothing is then left on disk, however the coordinator ends.
  std::vector<proto::Hello> connect(const OnWake& on_wake = {});

  /// Numbers the command and sends it to every rank.
  void broadcast(CommandBody body);
  /// Receives replies to the last command. Returns false if the deadline or a wake comes before all ranks have
  /// answered.
  bool collect(Clock::time_point deadline, const OnProgress& on_progress = {});
  /// The collected replies, by rank.
  template <typename Body>
  std::vector<Body> take() {
    std::vector<Body> bodies;
    for (std::optional<proto::Reply>& reply : replies_) {
      Body* body = std::get_if<Body>(&reply->body);
      if (body == nullptr) throw Error("rank " + std::to_string(bodies.size()) + " sent an unexpected reply");
      bodies.push_back(std::move(*body));
    }
    return bodies;
  }
  /// Names the ranks that have not answered.
  [[nodiscard]] std::string describe_silence(std::chrono::duration<double> waited) const;

  /// A whole start-up command, which may take as long as the ranks keep reporting progress.
  template <typename Body>
  std::vector<Body> ask(CommandBody command, const OnWake& on_wake = {}, const OnProgress& on_progress = {}) {
    broadcast(std::move(command));
    collect_patiently(on_wake, on_progress);
    return take<Body>();
  }

  /// With no command under way: waits for the deadline or a wake, and notices a rank that exits or speaks.
  void watch(Clock::time_point deadline);
  void kill_all();

 private:
  void collect_patiently(const OnWake& on_wake, const OnProgress& on_progress);
  /// The next reply, or nothing after the deadline or a wake.
  std::optional<proto::RankReply> receive(Clock::time_point deadline);
  void throw_if_one_exited();

  PrivateFolder folder_;
  proto::CoordinatorChannel channel_;
  std::chrono::microseconds round_spin_;
  const Event& wake_event_;
  std::deque<Process> processes_;
  std::vector<int> watched_;  ///< The wake event and each process's lifeline.
  std::uint64_t step_ = 0;
  std::vector<std::optional<proto::Reply>> replies_;  ///< To that step, by rank.
};

}  // namespace tandem::cluster
