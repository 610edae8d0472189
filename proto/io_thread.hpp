#pragma once

namespace tandem::proto {

/// ZeroMQ moves every message on a thread of its own, which sleeps through a round. The kernel wakes it on an idle
/// core, and that can take 0.2 ms, four times in a round trip. On the core of a thread that is polling it starts at
/// once.
class IoThread {
 public:
  /// Moves it to the caller's core and lets it run. The process must have one ZeroMQ context, with a socket. If the
  /// thread cannot be found or moved, that is logged, and messages are only slower.
  void run_here();

 private:
  int id_ = -1;  ///< 0 once it could not be found or moved.
  int core_ = -1;
};

}  // namespace tandem::proto
