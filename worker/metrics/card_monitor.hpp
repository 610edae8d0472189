#pragma once

#include <string>
#include <thread>

namespace tandem::worker {

/// Copies a card's temperature, power, clocks, throttling and ECC errors into metrics. It has a thread of its own,
/// since the driver of a stuck card may never answer, and a scrape must.
class CardMonitor {
 public:
  /// Without NVML it says so in the log and measures nothing.
  explicit CardMonitor(const std::string& bus_id);

 private:
  std::jthread thread_;
};

}  // namespace tandem::worker
