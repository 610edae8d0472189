// The worker processes and the channel to them, below the meaning of any message.
#pragma once

#include <chrono>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "common/os/process.hpp"
#include "coordinator/cluster/cluster.hpp"
#include "proto/channel.hpp"

namespace tandem::cluster {

/// A folder that only this user can enter, with a path short enough for a socket.
class PrivateFolder {
 public:
  PrivateFolder();
  PrivateFolder(const PrivateFolder&) = delete;
  PrivateFolder& operator=(const PrivateFolder&) = delete;
  ~PrivateFolder() { remove(); }

  [[nodiscard]] const std::string& path() const { return path_; }
  void remove();

 private:
  std::string path_;
};

/// Functions throw Error when a rank exits, reports a Failure or answers the wrong step.
class WorkerGroup {
 public:
  using Clock = std::chrono::steady_clock;

  /// `wake_event` is an eventfd that outlives the group.
  WorkerGroup(const ClusterOptions& options, int wake_event);
  WorkerGroup(const WorkerGroup&) = delete;
  WorkerGroup& operator=(const WorkerGroup&) = delete;
  ~WorkerGroup() { kill_all(); }

  [[nodiscard]] int ranks() const { return static_cast<int>(processes_.size()); }
  [[nodiscard]] int pid(int rank) const { return processes_[rank].pid(); }

  /// Call it once every rank is connected. Nothing is then left on disk, however the coordinator ends.
  void unlink_socket() { folder_.remove(); }
  /// Numbers the command and sends it to every rank.
  void broadcast(CommandBody body);
  /// The next reply, or nothing after the deadline or a write to the wake event.
  std::optional<proto::RankReply> receive(Clock::time_point deadline);
  void kill_all();

 private:
  void throw_if_one_exited();

  PrivateFolder folder_;
  proto::CoordinatorChannel channel_;
  std::chrono::microseconds round_spin_;
  int wake_event_;
  std::deque<Process> processes_;
  std::vector<int> watched_;  ///< The wake event and each process's lifeline.
  std::uint64_t step_ = 0;
};

}  // namespace tandem::cluster
