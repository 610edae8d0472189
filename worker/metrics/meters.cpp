#include "worker/metrics/meters.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/error.hpp"

namespace tandem::worker {
namespace {

using Seconds = std::chrono::duration<double>;

template <typename... Bodies>
bool is(const proto::Command& command) {
  return (std::holds_alternative<Bodies>(command.body) || ...);
}

std::string_view phase_of(const proto::Command& command) {
  if (is<proto::Round>(command)) return "decode";
  if (is<proto::Prefill>(command)) return "prefill";
  if (is<proto::Snapshot, proto::Restore, proto::Copy, proto::Repage>(command)) return "cache";
  return "other";
}

void raise_to(prometheus::Counter& counter, double total) { counter.Increment(total - counter.Value()); }

}  // namespace

Meters::Meters(const std::string& host, int port) {
  const std::vector<double> bounds{0.001, 0.0025, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30};
  for (const char* phase : {"decode", "prefill", "swap", "cache", "other"}) {
    step_seconds_[phase] =
        &metrics::histogram("tandem_worker_step_seconds", "From a command to its reply.", bounds, {{"phase", phase}});
  }
  try {
    server_ = metrics::serve(host, port, [this] { refresh(); });
  } catch (const Error& error) {
    throw Error(
        std::string(error.what()) +
        "; for the workers' /metrics, give another --worker-metrics-host or --worker-metrics-port (0 takes any)");
  }
}

void Meters::watch_card(const Device& device) {
  if (!device.bus_id().empty()) card_monitor_.emplace(device.bus_id());
}

void Meters::note_memory(const proto::Footprint& footprint, const proto::Load& load, const proto::Ready& ready) {
  std::uint64_t unexplained = ready.used;
  const auto set = [&](const char* use, std::uint64_t bytes) {
    metrics::gauge("tandem_worker_memory_bytes", "This rank's share of its device's memory.", {{"use", use}})
        .Set(static_cast<double>(bytes));
    unexplained -= std::min(unexplained, bytes);
  };
  set("weights", footprint.weights);
  set("kv", footprint.per_page * (load.pages - footprint.state_pages));  // Those count as fixed.
  set("slots", footprint.per_slot * load.slots);
  set("scratch", footprint.fixed + footprint.per_chunk_token * load.prefill_chunk);
  set("other", unexplained);
}

void Meters::begin_step() { step_start_ = Clock::now(); }

void Meters::end_step(const proto::Command& command, Device& device) {
  step_seconds_.at(phase_of(command))->Observe(Seconds(Clock::now() - step_start_.exchange(kNoStep)).count());
  steps_.Increment();
  const Traffic traffic = device.traffic();
  raise_to(peer_wait_, traffic.waited_seconds);
  raise_to(sent_bytes_, static_cast<double>(traffic.sent_bytes));
  note_saturations(device.backend().saturations(), phase_of(command));
  const GraphUse graphs = device.graph_use();
  graphs_.Set(static_cast<double>(graphs.graphs));
  raise_to(graph_evictions_, static_cast<double>(graphs.evictions));
  const IdleTime idle = device.idle_meter().take();
  idle_seconds_.Increment(idle.seconds);
  idle_gaps_.Increment(static_cast<double>(idle.gaps));
}

void Meters::note_saturations(std::uint64_t total, std::string_view phase) {
  if (total > 0 && saturations_.Value() == 0) {
    spdlog::warn(
        "{} values were clamped to the range of FP16 by the end of a {} step, which may harm answers; "
        "tandem_worker_saturations_total counts any more",
        total, phase);
  }
  raise_to(saturations_, static_cast<double>(total));
}

void Meters::refresh() {
  const Clock::time_point start = step_start_;
  step_age_.Set(start == kNoStep ? 0 : Seconds(Clock::now() - start).count());
}

}  // namespace tandem::worker
