#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "common/metrics/metrics.hpp"
#include "proto/messages.hpp"
#include "worker/device/device.hpp"
#include "worker/metrics/card_monitor.hpp"

namespace tandem::worker {

/// A rank's /metrics. A scrape reads only what was stored here, so it is answered while a step is stuck.
class Meters {
 public:
  /// Throws Error if the port cannot be had.
  Meters(const std::string& host, int port);

  [[nodiscard]] std::string url() const { return server_->url() + "/metrics"; }

  void watch_card(const Device& device);
  void note_memory(const proto::Footprint& footprint, const proto::Load& load, const proto::Ready& ready);
  void begin_step();
  void end_step(const proto::Command& command, Device& device);

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kNoStep{};

  /// Logs the first ones.
  void note_saturations(std::uint64_t total, std::string_view phase);
  void refresh();

  prometheus::Counter& steps_ = metrics::counter("tandem_worker_steps_total", "Steps that this rank has carried out.");
  prometheus::Gauge& step_age_ =
      metrics::gauge("tandem_worker_step_age_seconds", "How long the present step has run; 0 between steps.");
  prometheus::Counter& peer_wait_ =
      metrics::counter("tandem_worker_peer_wait_seconds_total", "Time spent waiting for the other ranks' data.");
  prometheus::Counter& sent_bytes_ =
      metrics::counter("tandem_worker_sent_bytes_total", "Sent to the other ranks; as much is received.");
  prometheus::Counter& saturations_ =
      metrics::counter("tandem_worker_saturations_total", "Values clamped to the range of FP16.");
  prometheus::Gauge& graphs_ = metrics::gauge("tandem_worker_graphs", "CUDA graphs that this rank keeps.");
  prometheus::Counter& graph_evictions_ =
      metrics::counter("tandem_worker_graph_evictions_total", "CUDA graphs dropped to stay within their memory.");
  prometheus::Counter& idle_seconds_ =
      metrics::counter("tandem_worker_gpu_idle_seconds_total", "Time that the GPU waited between back-to-back rounds.");
  prometheus::Counter& idle_gaps_ =
      metrics::counter("tandem_worker_gpu_idle_gaps_total", "Gaps between back-to-back rounds that were timed.");
  std::map<std::string_view, prometheus::Histogram*> step_seconds_;  ///< By phase.
  std::atomic<Clock::time_point> step_start_ = kNoStep;
  std::optional<CardMonitor> card_monitor_;
  std::unique_ptr<http::Server> server_;  ///< Last, since its thread reads the above.
};

}  // namespace tandem::worker
