#include "coordinator/cli/commands/perplexity.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <iostream>

#include "common/error.hpp"
#include "common/limits.hpp"
#include "coordinator/cli/commands/model_setup.hpp"
#include "coordinator/cli/flags/text_input.hpp"
#include "coordinator/perplexity/report.hpp"
#include "coordinator/perplexity/scoring.hpp"
#include "coordinator/text/tokenizer.hpp"

namespace tandem::cli {
namespace {

using perplexity::Run;
using perplexity::Windows;

constexpr int kDefaultWindow = 2048;

Windows choose_windows(const PerplexityOptions& options, const std::optional<Run>& saved) {
  if (!saved) {
    const int size = options.window.value_or(kDefaultWindow);
    return {size, options.stride.value_or(ceil_div(size, 2))};
  }
  const auto [size, stride] = saved->windows;
  if (options.window.value_or(size) != size || options.stride.value_or(stride) != stride) {
    throw Error(fmt::format("{} was saved with --window {} --stride {}; give the same, or leave them out",
                            options.against, size, stride));
  }
  return saved->windows;
}

/// Cuts the text's tokens, and the saved run, to the length that is to be scored.
void choose_tokens(const PerplexityOptions& options, std::vector<int>& tokens, std::optional<Run>& saved) {
  std::size_t count = std::min<std::size_t>(tokens.size(), options.max_tokens.value_or(kMaxTokens));
  if (count < 2) throw Error(options.text + " has fewer than two tokens; give a longer text");
  if (saved) {
    count = std::min(count, saved->tokens.size());
    if (!std::ranges::equal(std::span(tokens).first(count), std::span(saved->tokens).first(count))) {
      throw Error(fmt::format("{} was saved from another text than {}, or with another tokenizer", options.against,
                              options.text));
    }
    saved->tokens.resize(count);
    saved->scores.resize(count - 1);
  }
  tokens.resize(count);
}

/// Plans for one sequence that holds a window and the token after it.
void size_context(cluster::ClusterOptions& cluster, const Run& run) {
  const int needed = std::min(run.windows.size + 1, static_cast<int>(run.tokens.size()));
  if (const int most = cluster.memory.max_context.value_or(cluster.model_max_context); needed > most) {
    throw Error(fmt::format("a window and the token after it must fit the context of {}; give --window {} or less",
                            most, most - 1));
  }
  cluster.memory.max_context = cluster.memory.max_context.value_or(needed);
  cluster.memory.slots = cluster.memory.slots.value_or(1);
}

class ProgressLog {
 public:
  explicit ProgressLog(const Run& run) : run_(&run) {}

  void operator()() {
    const std::size_t done = run_->scores.size();
    const std::size_t total = run_->tokens.size() - 1;
    const Clock::time_point now = Clock::now();
    if (now < due_ && done < total) return;
    due_ = now + std::chrono::seconds(5);
    const auto left = std::chrono::duration_cast<std::chrono::seconds>((now - start_) / done * (total - done)).count();
    spdlog::info("Scored {} of {} tokens: perplexity {:.4f}, {}:{:02} left", done, total,
                 perplexity::perplexity_of(run_->scores).value, left / 60, left % 60);
  }

 private:
  using Clock = std::chrono::steady_clock;

  const Run* run_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point due_ = start_;
};

}  // namespace

void add_perplexity_flags(Flags& flags, PerplexityOptions& options) {
  flags.positional("MODEL", options.model, "As for serve").required();
  flags.positional("TEXT", options.text, "A file of UTF-8 text").required();
  flags.group("Perplexity");
  flags.whole("--window", options.window, 1, kMaxTokens, "Tokens that the model reads at a time [2048]");
  flags.whole("--stride", options.stride, 1, kMaxTokens, "Tokens from one window's start to the next [half a window]");
  flags.whole("--max-tokens", options.max_tokens, 2, kMaxTokens, "Use only the start of the text [all of it]")
      .section_only = true;
  flags.text("--save", "FILE", options.save, "Keep this run for a later --against");
  flags.text("--against", "FILE", options.against, "Give the KL divergence from a saved run, and take its windows");
  flags.toggle("--json", options.json, "Print JSON instead of a table");
  flags.then([&options] {
    if (options.against.empty() && options.stride > options.window.value_or(kDefaultWindow)) {
      throw BadFlag("--stride must not exceed --window, or tokens would be skipped");
    }
  });
  add_hardware_flags(flags, options);
  add_memory_flags(flags, options);
  add_download_flags(flags, options);
  options.speculation.mode = "off";
}

int run_perplexity(PerplexityOptions options) {
  const std::string text = read_text_file(options.text);
  std::optional<Run> saved;
  std::optional<perplexity::RunWriter> writer;
  if (!options.against.empty()) saved = perplexity::load_run(options.against);
  if (!options.save.empty()) writer.emplace(options.save);
  const Windows windows = choose_windows(options, saved);

  cluster::ClusterOptions& cluster = options.cluster;
  cluster.placement = cluster::find_placement(options.placement);
  const std::unique_ptr<ModelFile> file = fetch_model(options);
  const TextAssets assets = file->text_assets();
  Run run{.model = file->name(), .windows = windows, .tokens = Tokenizer(assets).encode(text), .scores = {}};
  choose_tokens(options, run.tokens, saved);
  describe_model(options, *file, assets);
  size_context(cluster, run);

  const std::unique_ptr<cluster::Cluster> ranks = cluster::start_cluster(cluster);
  perplexity::score_tokens(*ranks, run, saved || writer ? kMaxTopLogprobs : 0, ProgressLog(run));
  const auto comparison = saved ? std::optional(perplexity::compare(*saved, run)) : std::nullopt;
  std::cout << (options.json ? perplexity::to_json : perplexity::to_text)(run, comparison) << std::flush;
  if (writer) writer->save(run);
  return std::cout ? 0 : kExitFailure;
}

}  // namespace tandem::cli
