#include "coordinator/cli/commands/bench.hpp"

#include <iostream>

#include "common/error.hpp"
#include "coordinator/bench/prompts.hpp"
#include "coordinator/bench/report.hpp"
#include "coordinator/cli/commands/model_setup.hpp"
#include "coordinator/engine/engine.hpp"

namespace tandem::cli {
namespace {

/// A fixed count, so that figures can be compared.
constexpr int kDefaultDrafts = 4;

std::unique_ptr<ModelFile> open_or_make_model(BenchOptions& options) {
  if (!options.model.empty()) return fetch_model(options);
  options.cluster.model.synthetic_layers = options.layers;
  return make_synthetic_model(options.layers);
}

bench::MakePrompt prompts_for(const TextAssets& text, bool synthetic) {
  if (synthetic) return std::bind_front(bench::random_prompt, static_cast<int>(text.tokens.size()));
  return [tokenizer = std::make_shared<Tokenizer>(text)](int stream, int length) {
    return bench::chat_prompt(*tokenizer, stream, length);
  };
}

}  // namespace

int run_bench(BenchOptions options) {
  cluster::ClusterOptions& cluster = options.cluster;
  bench::Plan& plan = options.plan;
  const bool synthetic = options.model.empty();
  cluster.placement = plan::find_placement(options.placement);
  const std::unique_ptr<ModelFile> file = open_or_make_model(options);
  const TextAssets text = file->text_assets();

  options.speculation.lookup = false;
  if (file->config().has_mtp && options.speculation.mode != "off") {
    plan.drafts = options.speculation.draft_tokens.value_or(kDefaultDrafts);
    options.speculation.draft_tokens = plan.drafts;
  }
  engine::EngineOptions serving;
  serving.vocabulary.token_bytes.resize(text.tokens.size());  // Nobody reads the replies' text.
  serving.speculation = engine::plan_speculation(options.speculation, file->config().has_mtp, text);
  cluster.model.prefix_reuse = true;  // Streams start together by resuming from it.
  describe_model(cluster, *file, text, serving.speculation);

  const bench::MakePrompt prompts = prompts_for(text, synthetic);
  const std::unique_ptr<cluster::Cluster> ranks = cluster::start_cluster(cluster);
  engine::Engine engine(*ranks, std::move(serving));
  const bench::Report report{.version = TANDEM_VERSION,
                             .model = file->name(),
                             .synthetic = synthetic,
                             .kv_dtype = cluster.model.kv_dtype,
                             .plan = plan,
                             .cluster = ranks->status(),
                             .measurements = bench::measure(engine, ranks->status().memory, plan, prompts)};
  if (report.measurements.empty()) throw Error("nothing fits; give smaller --depths, --concurrency or --rounds");
  std::cout << (options.json ? bench::to_json(report) : bench::to_table(report)) << std::flush;
  return std::cout ? 0 : kExitFailure;
}

}  // namespace tandem::cli
