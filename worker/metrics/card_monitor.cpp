#include "worker/metrics/card_monitor.hpp"

#include <spdlog/spdlog.h>

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "common/error.hpp"
#include "common/metrics/metrics.hpp"
#include "worker/device/nvml.hpp"

namespace tandem::worker {
namespace {

constexpr std::chrono::seconds kInterval{2};

void set(const char* name, const char* help, std::optional<double> figure, double unit,
         const prometheus::Labels& labels = {}) {
  if (figure) metrics::gauge(name, help, labels).Set(*figure * unit);
}

void set_errors(const char* kind, std::optional<unsigned long long> count) {
  if (!count) return;
  prometheus::Counter& counter = metrics::counter("tandem_worker_gpu_ecc_errors_total",
                                                  "Memory errors since the driver was loaded.", {{"kind", kind}});
  counter.Increment(static_cast<double>(*count) - counter.Value());
}

void publish(const nvml::Health& health) {
  set("tandem_worker_gpu_utilization_ratio", "Share of the time in which a kernel ran.", health.busy_percent, 1e-2);
  set("tandem_worker_gpu_memory_used_bytes", "What all programs hold on the card.", health.used_bytes, 1);
  set("tandem_worker_gpu_temperature_celsius", "Of the GPU's core.", health.celsius, 1);
  set("tandem_worker_gpu_power_watts", "What the card draws.", health.milliwatts, 1e-3);
  set("tandem_worker_gpu_power_limit_watts", "What the card may draw.", health.limit_milliwatts, 1e-3);
  set("tandem_worker_gpu_clock_hertz", "The present clocks.", health.sm_megahertz, 1e6, {{"clock", "sm"}});
  set("tandem_worker_gpu_clock_hertz", "The present clocks.", health.memory_megahertz, 1e6, {{"clock", "memory"}});
  for (const auto& [name, bits] : nvml::kThrottleReasons) {
    if (!health.throttling) break;
    metrics::gauge("tandem_worker_gpu_throttled", "1 while the clocks are held down.", {{"reason", name}})
        .Set((*health.throttling & bits) != 0 ? 1 : 0);
  }
  set_errors("corrected", health.corrected_errors);
  set_errors("uncorrected", health.uncorrected_errors);
  if (!health.celsius) return;  // A card that fell off the bus refuses every question.
  metrics::gauge("tandem_worker_gpu_sample_timestamp_seconds", "When the card last answered.").SetToCurrentTime();
}

void watch(const std::stop_token& stop, const std::string& bus_id) {
  try {
    const nvml::Card card(bus_id);
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any stopped;
    while (!stop.stop_requested()) {
      publish(card.health());
      stopped.wait_for(lock, stop, kInterval, [] { return false; });
    }
  } catch (const Error& error) {
    spdlog::warn("The metrics will lack the card's temperature, power and errors: {}", error.what());
  }
}

}  // namespace

CardMonitor::CardMonitor(const std::string& bus_id) : thread_(watch, bus_id) {}

}  // namespace tandem::worker
