// The ZeroMQ link between the coordinator and its workers. Each end belongs to one thread at a time.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "proto/messages.hpp"

namespace tandem::proto {

struct RankReply {
  int rank = 0;
  Reply reply;
};

/// Every function throws Error if a message cannot be delivered or understood.
class CoordinatorChannel {
 public:
  /// Listens on `endpoint`, which must be `ipc://` and an absolute path.
  CoordinatorChannel(const std::string& endpoint, int ranks);
  ~CoordinatorChannel();

  /// Sends to every rank without waiting. A rank can be reached once its first reply has arrived.
  /// For the next `spin`, receive() polls instead of sleeping.
  void broadcast(const Command& command, std::chrono::microseconds spin = {});
  /// The next reply of any rank, or nothing once `deadline` passes or one of the `watched` descriptors is readable.
  std::optional<RankReply> receive(std::chrono::steady_clock::time_point deadline, std::span<const int> watched = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

class WorkerChannel {
 public:
  WorkerChannel(const std::string& endpoint, int rank);
  /// Waits up to a second for unsent replies to leave, so a last Failure arrives.
  ~WorkerChannel();

  /// Waits for the next command, without sleeping for the first `spin`. Throws Error if it cannot be understood or does
  /// not follow the last one's step.
  Command receive(std::chrono::microseconds spin = {});
  void send(const Reply& reply);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tandem::proto
