#pragma once

#include <cstdint>

namespace tandem::worker {

struct IdleTime {
  double seconds = 0;
  std::uint64_t gaps = 0;
};

/// Times the gaps in which a device has nothing to do between one round and the next. This base measures nothing.
class IdleMeter {
 public:
  virtual ~IdleMeter() = default;

  /// Both mark the present end of the device's queue. A round's results are awaited before the next one begins.
  virtual void begin_round() {}
  virtual void end_round() {}
  /// Other work comes between two rounds, so that is no gap.
  virtual void interrupt() {}

  /// The gaps since the last call. Each shows a round late.
  virtual IdleTime take() { return {}; }
};

}  // namespace tandem::worker
