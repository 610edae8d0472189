#include "common/limits.hpp"
#include "coordinator/cli/flags/options.hpp"

namespace tandem::cli {
namespace {

constexpr int kMaxRounds = 4096;

}  // namespace

void add_bench_flags(Flags& flags, BenchOptions& options) {
  flags.positional("MODEL", options.model, "As for serve [random weights in the shape of a 4-bit 27B]");
  flags.group("Benchmark");
  bench::Plan& plan = options.plan;
  plan.sampling = api::kPlainPreset;
  flags.list("--depths", plan.depths, 1, kMaxTokens, "Prompt lengths [512,4096,32768]");
  flags.list("--concurrency", plan.concurrencies, 1, kMaxSlots, "Streams that decode together [1,4,8]");
  flags.whole("--rounds", plan.rounds, 1, kMaxRounds, "Rounds to time at each depth and concurrency [32]");
  flags
      .whole("--reply-tokens", plan.reply_tokens, 0, kMaxTokens,
             "The length of the replies that compare the drafters; 0 compares none [400]")
      .needs("MODEL");
  flags.whole("--layers", options.layers, kFewestSyntheticLayers, kLayersOf27b, "Layers of the synthetic model [64]")
      .excludes("MODEL");
  flags.toggle("--greedy", [&plan] { plan.sampling.temperature = 0; }, "Take the best token");
  flags.toggle("--json", options.json, "Print JSON instead of a table");
  flags.text("--report", "FILE", options.report,
             "Also write a Markdown page about the cards, to send to the developers");
  flags.then([&flags, &options] {
    if (options.report.empty()) return;
    if (!flags.given("--depths")) options.plan.depths = {4096, 85000};  // Those of the page's projection.
    if (!flags.given("--self-check")) options.cluster.self_check = "always";
  });

  add_drafter_flags(flags, options, /*needs_model=*/true);
  flags.whole("--draft-tokens", options.speculation.draft_tokens, 1, kMaxSequenceRows - 1,
              "Drafts a round, up to 7, or 15 with dflash [4]");
  add_hardware_flags(flags, options);
  add_memory_flags(flags, options);
  add_download_flags(flags, options);
  flags.find("--update-model")->needs("MODEL");
}

}  // namespace tandem::cli
