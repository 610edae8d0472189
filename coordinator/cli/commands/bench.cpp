#include "coordinator/cli/commands/bench.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <iterator>

#include "common/error.hpp"
#include "common/formats/dflash/open.hpp"
#include "common/os/process.hpp"
#include "coordinator/bench/owner_page.hpp"
#include "coordinator/bench/prompts.hpp"
#include "coordinator/cli/commands/model_setup.hpp"
#include "coordinator/engine/engine.hpp"

namespace tandem::cli {
namespace {

/// A fixed count, so that figures can be compared.
constexpr int kDefaultDrafts = 4;

bench::MakePrompt prompts_for(const TextAssets& text, bool synthetic) {
  if (synthetic) return std::bind_front(bench::random_prompt, static_cast<int>(text.tokens.size()));
  return [tokenizer = std::make_shared<Tokenizer>(text)](int stream, int length) {
    return bench::chat_prompt(*tokenizer, stream, length);
  };
}

bench::Report time_rounds(BenchOptions options, const ModelFile& file) {
  cluster::ClusterOptions& cluster = options.cluster;
  bench::Plan& plan = options.plan;
  const bool synthetic = options.model.empty();
  const TextAssets text = file.text_assets();

  options.speculation.lookup = false;
  if (cluster.model.drafter.kind != proto::DrafterKind::kNone) {
    plan.drafts = options.speculation.draft_tokens.value_or(kDefaultDrafts);
    options.speculation.draft_tokens = plan.drafts;
  }
  engine::EngineOptions serving;
  serving.vocabulary.token_bytes.resize(text.tokens.size());  // Nobody reads the replies' text.
  serving.speculation = describe_model(options, file, text);
  cluster.memory.prefix_reuse = true;  // Streams start together by resuming from it.

  const bench::MakePrompt prompts = prompts_for(text, synthetic);
  const std::unique_ptr<cluster::Cluster> ranks = cluster::start_cluster(cluster);
  engine::Engine engine(*ranks, std::move(serving));
  bench::Report report{.version = TANDEM_VERSION,
                       .model = file.name(),
                       .synthetic = synthetic,
                       .kv_dtype = std::string(name_of(cluster.model.kv_type)),
                       .plan = plan,
                       .cluster = ranks->status(),
                       .measurements = bench::measure(engine, ranks->status().memory, plan, prompts)};
  if (report.measurements.empty()) throw Error("nothing fits; give smaller --depths, --concurrency or --rounds");
  return report;
}

/// The values of --spec to compare: the one that was given, or else each that there are weights for.
std::vector<std::string> drafters_to_compare(const BenchOptions& options) {
  const proto::Measure& model = options.cluster.model;
  const bool uses_dflash = model.drafter.kind == proto::DrafterKind::kDflash;
  const bool is_free = options.speculation.mode.empty();
  std::vector<std::string> modes;
  // Beside DFlash2, a separate file with the MTP layer has not been looked for yet.
  if (model.drafter.is_layer() || (is_free && uses_dflash)) modes.emplace_back("mtp");
  if (uses_dflash || (is_free && holds_dflash(model.model_path))) modes.emplace_back("dflash");
  return modes;
}

/// Loads the model as `serve --spec MODE --no-lookup` would.
std::vector<bench::DrafterScore> score_drafter(BenchOptions options, const std::string& mode) {
  DrafterFiles& files = options.drafter_files;
  if (mode == "mtp") {
    files.draft_model.clear();
  } else {
    files = {.draft_model = files.draft_model, .as_stored = files.as_stored, .mtp_path = ""};
  }
  options.speculation.mode = mode;
  options.speculation.lookup = options.update_model = false;
  const std::unique_ptr<ModelFile> file = fetch_model(options);
  const proto::DrafterKind kind = options.cluster.model.drafter.kind;
  if (kind == proto::DrafterKind::kNone) return {};

  const TextAssets text = file->text_assets();
  engine::EngineOptions serving;
  serving.vocabulary = {.token_bytes = std::vector<std::string>(text.tokens.size()), .stop_tokens = text.stop_tokens};
  serving.speculation = describe_model(options, *file, text);
  const std::unique_ptr<cluster::Cluster> ranks = cluster::start_cluster(options.cluster);
  engine::Engine engine(*ranks, std::move(serving));
  return bench::score_drafter(name_of(kind), engine, options.plan, Tokenizer(text));
}

bench::Report run_measurements(const BenchOptions& options, const ModelFile& file) {
  bench::Report report = time_rounds(options, file);
  if (options.model.empty() || options.plan.reply_tokens == 0) return report;
  const std::vector<std::string> modes = drafters_to_compare(options);
  if (modes.empty()) spdlog::info("There is no drafter to try on code, prose and thinking");
  for (const std::string& mode : modes) {
    spdlog::info("Loading the model again, to try --spec {} on code, prose and thinking", mode);
    try {
      std::ranges::move(score_drafter(options, mode), std::back_inserter(report.drafters));
    } catch (const Error& error) {
      spdlog::warn("--spec {} is left out: {}", mode, error.what());
    }
  }
  return report;
}

/// Times each op on rank 0's card, which must be free of workers. Returns nothing if that cannot be done.
std::string measure_ops(const cluster::ClusterOptions& cluster) {
  constexpr std::chrono::minutes kLongestSilence{2};
  if (cluster.placement.on_cpu()) return {};
  spdlog::info("Timing each op, which takes a minute or two");
  try {
    Process ops(cluster.worker_program.parent_path() / "tandem-bench-ops",
                {.arguments = {"--device", std::to_string(cluster.placement.devices.front().index), "--tp",
                               std::to_string(cluster.placement.ranks), "--kernels",
                               cluster.kernels == "volta" ? "volta" : "auto", "suite"},
                 .capture_output = true});
    return ops.read_output(kLongestSilence).value_or("");
  } catch (const Error& error) {
    spdlog::warn("The report will lack the ops' rates: {}", error.what());
    return {};
  }
}

/// With std::ios::app and no text, it only tries the path.
void write_page(const std::string& path, const std::string& text, std::ios::openmode mode = std::ios::trunc) {
  std::ofstream file(path, mode);
  if (!(file << text << std::flush)) {
    throw Error(
        fmt::format("cannot write {}: {}; give --report another file", path, std::generic_category().message(errno)));
  }
}

/// A file's name may have spaces or no folder, and then does not look like a path.
std::string hide_files(std::string message, const proto::Measure& model, const ModelFile& file) {
  for (const std::string& name : {model.model_path, model.drafter.path, file.name()}) {
    for (std::size_t at = 0; !name.empty() && (at = message.find(name, at)) != std::string::npos;
         at += sizeof("[file]") - 1) {
      message.replace(at, name.size(), "[file]");
    }
  }
  return message;
}

int print(const bench::Report& report, bool json) {
  std::cout << (json ? bench::to_json(report) : bench::to_table(report)) << std::flush;
  return std::cout ? 0 : kExitFailure;
}

/// A start that fails is worth a page too.
int run_and_report(const BenchOptions& options, const ModelFile& file) {
  const cluster::ClusterOptions& cluster = options.cluster;
  write_page(options.report, "", std::ios::app);
  bench::OwnerPage page{TANDEM_VERSION, bench::describe_shape(file, cluster.model.quantize_bits), cluster.placement};
  try {
    page.report = run_measurements(options, file);
  } catch (const Error& error) {
    page.failure = hide_files(error.what(), cluster.model, file);
    write_page(options.report, bench::to_markdown(page));
    throw Error(fmt::format("{}. This is recorded in {}", error.what(), options.report));
  }
  const int exit_code = print(*page.report, options.json);
  page.op_rates = measure_ops(cluster);
  write_page(options.report, bench::to_markdown(page));
  spdlog::info("Wrote {}", options.report);
  return exit_code;
}

}  // namespace

int run_bench(BenchOptions options) {
  options.cluster.placement = plan::find_placement(options.placement);
  if (options.model.empty()) options.cluster.model.synthetic_layers = options.layers;
  const std::unique_ptr<ModelFile> file = fetch_model(options);
  return options.report.empty() ? print(run_measurements(options, *file), options.json)
                                : run_and_report(options, *file);
}

}  // namespace tandem::cli
