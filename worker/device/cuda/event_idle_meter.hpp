#pragma once

#include <array>
#include <utility>

#include "kernels/cuda/runtime.hpp"
#include "worker/device/idle_meter.hpp"

namespace tandem::worker {

/// Reads the GPU's own clock. A gap is read while the second round after it runs, so the host never waits for it.
class EventIdleMeter final : public IdleMeter {
 public:
  explicit EventIdleMeter(cudaStream_t stream) : stream_(stream) {}

  void begin_round() override {
    Gap& gap = gaps_[current_];
    gap.is_whole = std::exchange(follows_round_, false);
    if (gap.is_whole) gap.to.record(stream_);
  }

  void end_round() override {
    current_ = 1 - current_;
    Gap& gap = gaps_[current_];
    if (std::exchange(gap.is_whole, false)) add(gap);
    gap.from.record(stream_);
    follows_round_ = true;
  }

  void interrupt() override {
    if (Gap& last = gaps_[1 - current_]; std::exchange(last.is_whole, false)) add(last);
    follows_round_ = false;
  }

  IdleTime take() override { return std::exchange(total_, {}); }

 private:
  struct Gap {
    kernels::cuda::Event from{cudaEventDefault};
    kernels::cuda::Event to{cudaEventDefault};
    bool is_whole = false;  ///< Both ends are recorded, and it is not yet added.
  };

  void add(const Gap& gap) {
    float milliseconds = 0;
    kernels::cuda::check(cudaEventElapsedTime(&milliseconds, gap.from.handle(), gap.to.handle()));
    total_.seconds += milliseconds / 1e3;
    ++total_.gaps;
  }

  cudaStream_t stream_;
  std::array<Gap, 2> gaps_;
  int current_ = 0;  ///< The gap that the last round opened.
  bool follows_round_ = false;
  IdleTime total_;
};

}  // namespace tandem::worker
