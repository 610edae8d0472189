#include "coordinator/cli/flags.hpp"

#include <CLI/CLI.hpp>
#include <limits>
#include <sstream>
#include <vector>

#include "common/limits.hpp"
#include "coordinator/api/efforts.hpp"

namespace tandem::cli {
namespace {

constexpr int kMaxPort = 65535;
constexpr int kMaxTokens = 1 << 30;
constexpr int kMaxBenchRounds = 4096;
constexpr int kDefaultDiskMib = 32768;
constexpr int kMaxInt = std::numeric_limits<int>::max();

CLI::Validator one_of(const std::vector<std::string>& values) { return CLI::IsMember(values); }

/// Unlike CLI::Range, it refuses NaN and keeps out of the help.
template <typename Number>
CLI::Validator between(Number least, Number most) {
  const auto check = [least, most](const std::string& text) {
    std::istringstream input(text);
    Number value{};
    std::ostringstream problem;
    if (!(input >> value) || !input.eof() || value < least || value > most) {
      problem << '"' << text << "\" is not a " << (std::is_integral_v<Number> ? "whole " : "") << "number from "
              << least << " to " << most;
    }
    return problem.str();
  };
  return {check, ""};
}

/// A number, or "auto" to leave it unset.
void add_automatic(CLI::App& app, const std::string& name, std::optional<int>& target, int most,
                   const std::string& help) {
  const auto store = [&target](const std::string& text) {
    target = text == "auto" ? std::nullopt : std::optional(std::stoi(text));
  };
  const auto check = [most](const std::string& text) { return text == "auto" ? "" : between(1, most)(text); };
  app.add_option_function<std::string>(name, store, help)->check(check)->type_name("N|auto");
}

/// Numbers with commas between them.
void add_list(CLI::App& app, const std::string& name, std::vector<int>& target, int least, int most,
              const std::string& help) {
  const auto store = [name, &target, least, most](const std::string& list) {
    target.clear();
    std::istringstream input(list + ",");
    for (std::string item; std::getline(input, item, ',');) {
      const std::string problem = between(least, most)(item);
      if (!problem.empty()) throw CLI::ValidationError(name, problem + "; give a list such as 1,2");
      target.push_back(std::stoi(item));
    }
  };
  app.add_option_function<std::string>(name, store, help)->type_name("A,B");
}

void add_server_flags(CLI::App& app, ServeOptions& options, std::optional<int>& worker_metrics_port) {
  app.option_defaults()->group("Server");
  app.add_option("--host", options.host, "Address to listen on [127.0.0.1]");
  app.add_option("--port", options.port, "Port to listen on; 0 takes any free one [8080]")->check(between(0, kMaxPort));
  app.add_option("--api-key", options.api_key, "Key that every route but /health demands")
      ->envname("TANDEM_API_KEY")
      ->check([](const std::string& key) { return key.empty() ? "must not be empty" : ""; });
  app.add_option("--model-id", options.model_id, "The model's name in replies [from the file]");
  app.add_option("--max-pending-requests", options.max_pending_requests, "Requests that may wait for a slot [64]")
      ->check(between(0, kMaxTokens));
  app.add_option("--worker-metrics-port", worker_metrics_port,
                 "Rank r serves /metrics on this port + r; 0 takes any free ones [--port + 1]")
      ->check(between(0, kMaxPort));
}

void add_mebibytes(CLI::App& app, const std::string& name, std::size_t& bytes, int most, const std::string& help) {
  app.add_option_function<int>(
         name, [&bytes](int mib) { bytes = static_cast<std::size_t>(mib) << 20U; }, help)
      ->check(between(1, most));
}

void add_client_flags(CLI::App& app, ServeOptions& options) {
  app.option_defaults()->group("Clients");
  app.add_flag("--cors", options.cors, "Let web pages of any origin use the server");
  add_mebibytes(app, "--max-request-mib", options.limits.body_bytes,
                static_cast<int>(options.limits.buffered_bytes >> 20U), "The largest body of a request [64]");
  app.add_option("--request-log-jsonl", options.request_log, "Append each request's counts and times, never its text")
      ->type_name("FILE");
  app.add_option("--response-store-max-records", options.response_store.records, "Responses that are kept [1024]")
      ->check(between(1, kMaxInt));
  add_mebibytes(app, "--response-store-max-mib", options.response_store.bytes, kMaxInt, "Memory for them [256]");
}

void add_hardware_flags(CLI::App& app, ModelOptions& options) {
  app.option_defaults()->group("Hardware");
  cluster::ClusterOptions& cluster = options.cluster;
  cluster.model.collective = "auto";
  app.add_option("--backend", options.placement.backend, "Where to compute [auto]")
      ->check(one_of({"auto", "cuda", "cpu"}));
  add_automatic(app, "--tp", options.placement.ranks, kMaxRanks, "Ranks that share the model [one a device, or 2]");
  add_list(app, "--devices", options.placement.devices, 0, kMaxInt, "The GPU of each rank; 0,0 puts two ranks on one");
  app.add_option("--collective", cluster.model.collective, "How GPU ranks exchange sums [auto]")
      ->check(one_of({"auto", "mailbox", "nccl", "host"}));
  app.add_option("--kernels", cluster.kernels, "Tensor-core instruction; volta forces the V100's on any card [auto]")
      ->check(one_of({"auto", "native", "volta"}));
  app.add_flag_callback("--no-cuda-graph", [&cluster] { cluster.cuda_graphs = false; }, "Launch each kernel by itself");
  app.add_option_function<int>(
         "--step-timeout-ms", [&cluster](int ms) { cluster.step_timeout = std::chrono::milliseconds(ms); },
         "A step that takes longer counts as a hung worker [from the step's size]")
      ->check(between(1, kMaxInt));
}

void add_memory_flags(CLI::App& app, cluster::ClusterOptions& cluster) {
  app.option_defaults()->group("Memory");
  cluster::MemoryOptions& memory = cluster.memory;
  cluster.model.kv_dtype = "int8";
  add_automatic(app, "--max-context", memory.max_context, kMaxTokens, "Tokens in a prompt and its reply [what fits]");
  add_automatic(app, "--kv-capacity", memory.kv_capacity, kMaxTokens, "Tokens of all requests together [what fits]");
  app.add_option_function<std::string>(
         "--kv-dtype", [&cluster](const std::string& type) { cluster.model.kv_dtype = type == "bf16" ? "f16" : type; },
         "How keys and values are stored; bf16 means f16 [int8]")
      ->check(one_of({"f16", "bf16", "int8"}));
  add_automatic(app, "--max-concurrency", memory.slots, kMaxSlots, "Requests that run together [8, or what fits]");
  add_automatic(app, "--prefill-chunk", memory.prefill_chunk, kMaxTokens, "Prompt tokens a step [4096, or what fits]");
  add_automatic(app, "--device-memory-mib", memory.rank_mib, kMaxInt, "The most that a rank uses [what is free]");
}

void add_cache_flags(CLI::App& app, cluster::ClusterOptions& cluster) {
  app.option_defaults()->group("Prefix cache");
  cluster.model.prefix_reuse = true;
  cluster.memory.disk_mib = kDefaultDiskMib;
  CLI::Option* host = app.add_option("--host-kv-mib", cluster.memory.host_mib,
                                     "Host memory for idle conversations [a quarter of what is free]")
                          ->check(between(0, kMaxInt));
  CLI::Option* folder = app.add_option("--cache-dir", cluster.cache_dir, "Keep conversations in this folder too [off]")
                            ->check([](const std::string& path) { return path.empty() ? "must not be empty" : ""; })
                            ->type_name("DIR");
  app.add_option("--cache-dir-mib", cluster.memory.disk_mib, "The most that this model keeps there [32768]")
      ->check(between(1, kMaxInt))
      ->needs(folder);
  app.add_flag_callback(
         "--no-prefix-reuse", [&cluster] { cluster.model.prefix_reuse = false; }, "Read every prompt from its start")
      ->excludes(host, folder);
}

void add_speculation_flags(CLI::App& app, ServeOptions& options) {
  app.option_defaults()->group("Speculation");
  engine::SpeculationOptions& speculation = options.speculation;
  app.add_option("--spec", speculation.mode, "Whether to draft [mtp if the model has the layer]")
      ->check(one_of({"off", "mtp"}));
  add_automatic(app, "--draft-tokens", speculation.draft_tokens, kMaxMtpDrafts, "MTP drafts a round, up to 7 [auto]");
  app.add_flag_callback(
      "--no-lookup", [&speculation] { speculation.lookup = false; }, "Copy no drafts from the context");
  app.add_option("--mtp", options.cluster.model.mtp_path, "A GGUF file with the MTP layer")->type_name("FILE");
}

void add_request_flags(CLI::App& app, api::RequestDefaults& defaults) {
  app.option_defaults()->group("Defaults for requests");
  TemplateOptions& chat = defaults.template_options;
  api::SamplingChoices& sampling = defaults.sampling;
  app.add_flag_callback("--no-thinking", [&chat] { chat.enable_thinking = false; }, "Answer without reasoning first");
  app.add_flag_callback(
      "--preserve-thinking", [&chat] { chat.preserve_thinking = true; }, "Keep earlier turns' reasoning in the prompt");
  const auto set_effort = [&chat](const std::string& name) {
    if (api::apply_effort(name, chat)) return;
    throw CLI::ValidationError("--default-reasoning-effort", "must be " + std::string(api::kEffortNames));
  };
  app.add_option_function<std::string>("--default-reasoning-effort", set_effort, "Qwen3.8's effort [xhigh]");
  app.add_option("--default-max-tokens", defaults.max_tokens, "Tokens in a reply [the room left]")
      ->check(between(1, kMaxInt));
  const auto add_number = [&app](const char* name, std::optional<float>& target, double least, double most) {
    app.add_option(name, target, "[as Qwen recommends]")->check(between(least, most));
  };
  add_number("--temperature", sampling.temperature, 0, api::kMaxTemperature);
  app.add_option("--top-k", sampling.top_k, "0 keeps every token [20]")->check(between(0, kMaxInt));
  add_number("--top-p", sampling.top_p, 0, 1);
  add_number("--min-p", sampling.min_p, 0, 1);
  add_number("--presence-penalty", sampling.presence_penalty, -api::kMaxPenalty, api::kMaxPenalty);
  add_number("--frequency-penalty", sampling.frequency_penalty, -api::kMaxPenalty, api::kMaxPenalty);
  app.add_option("--seed", sampling.seed, "[new for each request]");
  app.add_flag("--greedy", defaults.greedy, "Always take the best token, whatever a request asks");
}

void add_bench_flags(CLI::App& app, BenchOptions& options) {
  CLI::Option* model =
      app.add_option("MODEL", options.model, "As for serve [random weights in the shape of a 4-bit 27B]");
  app.option_defaults()->take_last()->group("Benchmark");
  bench::Plan& plan = options.plan;
  plan.sampling = api::kPlainPreset;
  add_list(app, "--depths", plan.depths, 1, kMaxTokens, "Prompt lengths [512,4096,32768]");
  add_list(app, "--concurrency", plan.concurrencies, 1, kMaxSlots, "Streams that decode together [1,4,8]");
  app.add_option("--rounds", plan.rounds, "Rounds to time at each depth and concurrency [32]")
      ->check(between(1, kMaxBenchRounds));
  app.add_option("--layers", options.layers, "Layers of the synthetic model [64]")
      ->check(between(kFewestSyntheticLayers, kLayersOf27b))
      ->excludes(model);
  app.add_flag_callback("--greedy", [&plan] { plan.sampling.temperature = 0; }, "Take the best token");
  app.add_flag("--json", options.json, "Print JSON instead of a table");

  app.option_defaults()->group("Speculation");
  app.add_option("--spec", options.speculation.mode, "Whether to draft [mtp if the model has the layer]")
      ->check(one_of({"off", "mtp"}));
  app.add_option("--draft-tokens", options.speculation.draft_tokens, "MTP drafts a round, up to 7 [4]")
      ->check(between(1, kMaxMtpDrafts));
  app.add_option("--mtp", options.cluster.model.mtp_path, "A GGUF file with the MTP layer")
      ->type_name("FILE")
      ->needs(model);
  add_hardware_flags(app, options);
  add_memory_flags(app, options.cluster);
}

void check_together(const ModelOptions& options) {
  if (options.placement.backend == "cpu" && !options.placement.devices.empty()) {
    throw CLI::ValidationError("--devices", "names GPUs, but --backend is cpu");
  }
  if (options.cluster.worker_metrics_port > kMaxPort + 1 - options.placement.ranks.value_or(kMaxRanks)) {
    throw CLI::ValidationError("--worker-metrics-port", "leaves no port for each rank; give a lower one, or 0");
  }
}

}  // namespace

Invocation parse_command_line(std::span<const char* const> arguments) {
  CLI::App app("Tandem serves Qwen3.5, 3.6 and 3.8 dense models on two GPUs.", "tandem");
  app.set_version_flag("--version", "tandem " TANDEM_VERSION);
  app.require_subcommand(1);

  ServeOptions options;
  std::optional<int> worker_metrics_port;
  CLI::App& serve = *app.add_subcommand("serve", "Serve a model over HTTP");
  serve.set_version_flag("--version", "tandem " TANDEM_VERSION);
  serve.add_option(
      "MODEL", options.model,
      "A GGUF file, a safetensors folder or a Hugging Face id, owner/repo[:quant] [chosen by the hardware]");
  serve.option_defaults()->take_last();
  add_server_flags(serve, options, worker_metrics_port);
  add_client_flags(serve, options);
  add_hardware_flags(serve, options);
  add_memory_flags(serve, options.cluster);
  add_cache_flags(serve, options.cluster);
  add_speculation_flags(serve, options);
  add_request_flags(serve, options.defaults);

  BenchOptions bench_options;
  add_bench_flags(*app.add_subcommand("bench", "Time prefill and decode, with or without a model"), bench_options);

  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
    if (!serve.parsed()) {
      check_together(bench_options);
      return bench_options;
    }
    options.cluster.worker_metrics_port = worker_metrics_port.value_or(options.port == 0 ? 0 : options.port + 1);
    if (options.cluster.cache_dir.empty()) options.cluster.memory.disk_mib = 0;
    check_together(options);
    return options;
  } catch (const CLI::ParseError& error) {
    std::ostringstream text;
    const int code = app.exit(error, text, text);
    return EarlyExit{.code = code == 0 ? 0 : kExitBadFlags, .text = text.str()};
  }
}

}  // namespace tandem::cli
