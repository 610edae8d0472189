#include "common/limits.hpp"
#include "coordinator/cli/flags/options.hpp"
#include "coordinator/cli/flags/vision_flags.hpp"

namespace tandem::cli {
namespace {

constexpr int kSecondsPerDay = 86'400;
constexpr int kMinutesPerYear = 525'600;

void add_server_flags(Flags& flags, ServeOptions& options) {
  flags.group("Server");
  flags.text("--host", "ADDRESS", options.host, "Address to listen on [127.0.0.1]");
  flags.whole("--port", options.port, 0, kMaxPort, "Port to listen on; 0 takes any free one [8080]");
  flags.text("--api-key", "KEY", options.api_key, "Key that clients must send [none]");
  flags.text("--model-id", "NAME", options.model_id, "The model's name in replies [from the file]");
  flags.whole("--max-pending-requests", options.max_pending_requests, 0, kMaxTokens,
              "Requests that may wait for a slot [64]");
  flags.whole("--drain-timeout", options.drain_timeout, 0, kSecondsPerDay,
              "Seconds that open requests have to finish after SIGTERM [30]");
  flags
      .real("--sleep-after", options.sleep_after_minutes, 0, kMinutesPerYear,
            "Free the GPUs after this long without a request; the next one loads the model again. 0 is never [0]")
      .value_name = "MINUTES";
  flags.choice("--log-format", options.log_format, {"text", "json"}, "json makes each line an object [text]");
  flags.text("--worker-metrics-host", "ADDRESS", options.cluster.worker_metrics_host,
             "Address of the ranks' /metrics, which ask for no key [127.0.0.1]");
  int& metrics_port = options.cluster.worker_metrics_port;
  flags.whole("--worker-metrics-port", metrics_port, 0, kMaxPort,
              "Rank r serves /metrics on this port + r; 0 takes any free ones [--port + 1]");
  flags.then([&] {
    if (!flags.given("--worker-metrics-port")) metrics_port = options.port == 0 ? 0 : options.port + 1;
    if (metrics_port > kMaxPort + 1 - options.placement.ranks.value_or(kMaxRanks)) {
      throw BadFlag("--worker-metrics-port leaves no port for each rank; give a lower one, or 0");
    }
  });
}

}  // namespace

void add_loading_flags(Flags& flags, ServeOptions& options) {
  add_hardware_flags(flags, options);
  add_memory_flags(flags, options);
  add_cache_flags(flags, options);
  add_speculation_flags(flags, options);
  add_vision_flags(flags, options);
  add_download_flags(flags, options);
}

void add_serve_flags(Flags& flags, ServeOptions& options) {
  flags.positional(
      "MODEL", options.model,
      "A GGUF file, a safetensors folder or a Hugging Face id, owner/repo[:quant] [chosen by the hardware]");
  add_server_flags(flags, options);
  add_client_flags(flags, options);
  add_loading_flags(flags, options);
  add_request_flags(flags, options.defaults);
  add_ninfer_flags(flags, options);
}

}  // namespace tandem::cli
