#include "coordinator/cluster/launch_tuning.hpp"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "common/limits.hpp"
#include "common/os/mapped_file.hpp"

namespace tandem::cluster {
namespace {

/// Each configuration gets several turns, so that none is judged only while the card's clock is still rising.
constexpr int kTurns = 3;
constexpr std::size_t kRoundsInTurn = 15;
/// A slow card runs fewer rounds.
constexpr std::chrono::duration<double, std::milli> kTimeForAllTurns{15000};
/// And it reads a shorter prompt before them.
constexpr std::chrono::seconds kTimeForLongPrompt{10};
/// What a choice must save to replace the default. The second keeps noise from deciding for a tiny model.
constexpr double kLeastShareSaved = 0.005;
constexpr double kLeastMsSaved = 0.05;

constexpr int kUsualDrafts = 4;
constexpr int kLongContext = 32768;
constexpr int kRouteDepth = 8192;  ///< Of the first prefill that is timed.
constexpr int kLeastRouteDepth = 1024;
constexpr int kChunkRows = 2048;

bool saves_enough(double default_ms, double other_ms) {
  return default_ms - other_ms >= std::max(kLeastShareSaved * default_ms, kLeastMsSaved);
}

/// The index of the cached one of `names`, or else what `measure` finds, which is cached if it is anything.
int cached_or_measured(const char* subject, const std::vector<std::string>& names, const StartCache& cache,
                       const std::function<std::optional<int>()>& measure) {
  const auto read = [&]() -> std::optional<int> {
    const auto found = std::ranges::find(names, cache.read());
    return found == names.end() ? std::nullopt : std::optional(static_cast<int>(found - names.begin()));
  };
  std::optional<int> choice = read();
  const bool was_cached = choice.has_value();
  if (!choice) {
    const std::optional<int> measured = measure();
    // A server that started beside this one may have chosen meanwhile, and the two should give the same output.
    choice = read();
    if (!choice && measured) cache.write(names[choice.emplace(*measured)]);
  }
  spdlog::info("{}: {}{}", subject, names[choice.value_or(0)], was_cached ? ", as cached" : "");
  return choice.value_or(0);
}

}  // namespace

StartKey launch_key(const ClusterOptions& options, const std::string& kernels) {
  std::vector<std::string> cards(options.placement.devices.size());
  std::ranges::transform(options.placement.devices, cards.begin(), &plan::Device::name);
  const std::size_t program = std::hash<std::string_view>()(MappedFile(options.worker_program).text());
  std::error_code no_file;
  const std::uintmax_t bytes = std::filesystem::file_size(options.model.model_path, no_file);
  return {.cards = fmt::to_string(fmt::join(cards, ", ")),
          .build = fmt::format("{:016x}, {} kernels", program, kernels),
          .model = no_file ? options.model_name : fmt::format("{}, {} bytes", options.model_name, bytes),
          .ranks = options.placement.ranks};
}

void Tuner::choose_launch(const std::vector<std::string>& names, const StartCache& cache) {
  if (names.size() < 2) return;
  choice_.launch_configuration =
      cached_or_measured("Launch configuration", names, cache, [&] { return find_fastest_launch(names); });
  cluster_.run(choice_);
}

bool Tuner::avoid_if_slower(const std::string& route, const StartCache& cache) {
  if (std::ranges::count(choice_.avoided_routes, route) > 0) return false;
  const bool avoid = cached_or_measured("Prefill route", {"with " + route, "without " + route}, cache,
                                        [&] { return is_slower(route); }) == 1;
  if (avoid) choice_.avoided_routes.push_back(route);
  cluster_.run(choice_);
  return avoid;
}

/// Reads it into slot 0 and the first pages, and returns its length. Its last page has room for a round.
int Tuner::read_long_prompt(int most_pages) {
  const int most_tokens = (most_pages - 1) * kPageTokens + 1;
  const int rows = std::min(kChunkRows, cluster_.status().memory.prefill_chunk);
  const auto start = now_();
  cluster_.run(proto::Open{});
  int length = 0;
  do {
    const int count = std::min(rows, most_tokens - length);
    time_prefill(length, count);
    length += count;
  } while (length < most_tokens &&
           (now_() - start < kTimeForLongPrompt || length % kPageTokens + kUsualDrafts + 2 > kPageTokens));
  return length;
}

/// Returns the rounds to time: one stream with a long context, one with a short one, and all streams together. They
/// commit nothing, so they can be repeated.
std::vector<proto::Round> Tuner::open_streams() {
  const plan::MemoryPlan& memory = cluster_.status().memory;
  const int streams = std::min(memory.slots, memory.pages);
  proto::RoundEntry entry{.position = 1, .drafts = {}, .new_pages = {}};
  entry.draft_count = std::min(kUsualDrafts, proto::most_drafts(model_.drafter.kind));
  if (entry.draft_count == 0 && model_.speculative) entry.drafts.resize(kUsualDrafts);

  // The other streams take the last pages.
  const int long_pages =
      std::min({kLongContext / kPageTokens, pages_for(memory.max_context), memory.pages - streams + 1});
  proto::Round all{{entry}};
  all.entries.front().position = read_long_prompt(long_pages);
  spdlog::info("  the long context has {} tokens", all.entries.front().position);
  if (streams == 1) return {all};
  for (entry.slot = 1; entry.slot < streams; ++entry.slot) {
    cluster_.run(proto::Open{.slot = entry.slot, .sampling = {}});
    cluster_.run(
        proto::Prefill{.slot = entry.slot, .tokens = {0}, .new_pages = {memory.pages - entry.slot}, .sample = true});
    all.entries.push_back(entry);
  }
  return {{{all.entries.back()}}, {{all.entries.front()}}, all};
}

/// The median.
double Tuner::time_round(const proto::Round& round, Milliseconds allowance) {
  const auto start = now_();
  cluster_.run(round);  // Records the graphs.
  std::vector<double> times;
  while (times.empty() || (times.size() < kRoundsInTurn && now_() - start < allowance)) {
    const auto before = now_();
    cluster_.run(round);
    times.push_back(Milliseconds(now_() - before).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

int Tuner::find_fastest_launch(const std::vector<std::string>& names) {
  spdlog::info("Timing {} launch configurations, once for this card, build and model", names.size());
  const std::vector<proto::Round> rounds = open_streams();
  const Milliseconds allowance = kTimeForAllTurns / (kTurns * names.size() * rounds.size());
  std::vector times(names.size(), std::vector(rounds.size(), std::numeric_limits<double>::infinity()));
  const auto start = now_();
  for (int turn = 0; turn < kTurns && now_() - start < kTimeForAllTurns; ++turn) {
    spdlog::info("  turn {} of {}", turn + 1, kTurns);
    for (int i = 0; i < std::ssize(names); ++i) {
      cluster_.run(proto::Configure{i, choice_.avoided_routes});
      for (std::size_t r = 0; r < rounds.size(); ++r)
        times[i][r] = std::min(times[i][r], time_round(rounds[r], allowance));
    }
  }
  std::vector<double> means;  // Geometric ones, so that a gain counts alike in every round.
  for (std::size_t i = 0; i < names.size(); ++i) {
    spdlog::info("  {}: {:.2f} ms a round", names[i], fmt::join(times[i], ", "));
    const double product = std::reduce(times[i].begin(), times[i].end(), 1.0, std::multiplies());
    means.push_back(std::pow(product, 1.0 / static_cast<double>(rounds.size())));
  }
  const auto best = std::ranges::min_element(means);
  return saves_enough(means.front(), *best) ? static_cast<int>(best - means.begin()) : 0;
}

double Tuner::time_prefill(int position, int rows) {
  proto::Prefill chunk{.position = position, .tokens = std::vector<int>(rows), .new_pages = {}, .next_token = 0};
  for (int i = 0; i < rows; ++i) chunk.tokens[i] = (position + i) % model_.vocab_size;
  for (int page = position == 0 ? 0 : pages_for(position + 1); page < pages_for(position + rows + 1); ++page) {
    chunk.new_pages.push_back(page);
  }
  const auto start = now_();
  cluster_.run(std::move(chunk));
  cluster_.run(proto::Ping{});  // The drafter is still at work when a prefill answers.
  return Milliseconds(now_() - start).count();
}

std::optional<bool> Tuner::is_slower(const std::string& route) {
  // Each chunk is deeper than the last. The first two load kernels, and the other four give both sides the same depth.
  constexpr std::array kAvoids{false, true, false, true, true, false};
  constexpr std::size_t kUntimed = 2;
  const plan::MemoryPlan& memory = cluster_.status().memory;
  const int rows = std::min(kChunkRows, memory.prefill_chunk);
  const int room = std::min(memory.max_context, memory.pages * kPageTokens) - 1;
  const int depth = std::min(kRouteDepth, room - static_cast<int>(kAvoids.size()) * rows);
  if (depth < kLeastRouteDepth) return std::nullopt;

  spdlog::info("Timing prefill with and without {}, once for this card, build and model", route);
  cluster_.run(proto::Open{});
  for (int position = 0; position < depth; position += rows) time_prefill(position, std::min(rows, depth - position));
  std::array<double, 2> sums{};
  for (std::size_t i = 0; i < kAvoids.size(); ++i) {
    proto::Configure trial = choice_;
    if (kAvoids[i]) trial.avoided_routes.push_back(route);
    cluster_.run(std::move(trial));
    const double time = time_prefill(depth + static_cast<int>(i) * rows, rows);
    if (i >= kUntimed) sums[kAvoids[i] ? 1 : 0] += time;
  }
  spdlog::info("  {:.0f} ms with it, {:.0f} ms without", sums[0], sums[1]);
  return saves_enough(sums[0], sums[1]);
}

}  // namespace tandem::cluster
