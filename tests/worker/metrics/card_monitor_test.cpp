#include "worker/metrics/card_monitor.hpp"

#include <doctest/doctest.h>

#include <atomic>

#include "common/metrics/metrics.hpp"

extern "C" std::atomic<bool> fake_card_is_stuck;
extern "C" std::atomic<bool> fake_card_holds_a_caller;

namespace tandem::worker {
namespace {

bool has(const std::string& text) {
  return metrics::scrape().body.find("\ntandem_worker_gpu_" + text) != std::string::npos;
}

void await(const std::function<bool()>& condition) {
  for (int polls = 0; polls < 6000 && !condition(); ++polls) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  REQUIRE(condition());
}

TEST_CASE("a card's figures become metrics, which can still be read when it is stuck") {
  {
    const CardMonitor unknown("0000:00:00.0");
  }
  CHECK_FALSE(has(""));

  const CardMonitor monitor("0000:3B:00.0");
  await([] { return has("sample_timestamp_seconds 1"); });
  fake_card_is_stuck = true;
  await([] { return fake_card_holds_a_caller.load(); });
  for (const char* line : {"temperature_celsius 88\n", "power_watts 250\n", "clock_hertz{clock=\"sm\"} 1530000000\n",
                           "clock_hertz{clock=\"memory\"} 877000000\n", "throttled{reason=\"heat\"} 1\n",
                           "throttled{reason=\"power_cap\"} 0\n", "ecc_errors_total{kind=\"corrected\"} 7\n",
                           "ecc_errors_total{kind=\"uncorrected\"} 0\n"}) {
    CHECK_MESSAGE(has(line), std::string(line));
  }
  CHECK_FALSE(has("power_limit_watts"));
  CHECK_FALSE(has("utilization_ratio"));
  fake_card_is_stuck = false;
  fake_card_is_stuck.notify_all();
}

}  // namespace
}  // namespace tandem::worker
