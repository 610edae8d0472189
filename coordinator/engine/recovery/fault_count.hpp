#pragma once

#include <algorithm>
#include <chrono>

namespace tandem::engine {

/// Faults with no useful work between them. A few are bad luck; more are a crash loop.
class FaultCount {
 public:
  static constexpr int kLimit = 5;

  [[nodiscard]] int in_a_row() const { return faults_; }
  void add() {
    if (rounds_ >= kHealthyRounds || answered_at_ - ready_at_ > kHealthyTime) faults_ = 0;
    ++faults_;
    rounds_ = 0;
    ready_at_ = answered_at_;
  }
  /// For the fault that exposed its culprit.
  void excuse() { --faults_; }
  void note_ready() { ready_at_ = answered_at_ = Clock::now(); }
  void note_answer() { answered_at_ = Clock::now(); }
  void note_round() { rounds_ = std::min(rounds_ + 1, kHealthyRounds); }
  void note_finish() { faults_ = 0; }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr int kHealthyRounds = 32;
  static constexpr std::chrono::minutes kHealthyTime{1};

  int faults_ = 0;
  int rounds_ = 0;
  Clock::time_point ready_at_ = Clock::now();
  Clock::time_point answered_at_ = ready_at_;  ///< The wait for a worker that hangs is no healthy time.
};

}  // namespace tandem::engine
