#include "coordinator/cluster/launch_tuning.hpp"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <limits>

#include "common/os/mapped_file.hpp"

namespace tandem::cluster {
namespace {

using Milliseconds = std::chrono::duration<double, std::milli>;

/// Each configuration gets several turns, so that none is judged only while the card's clock is still rising.
constexpr int kTurns = 3;
constexpr std::size_t kRoundsInTurn = 15;
/// A slow card runs fewer rounds.
constexpr Milliseconds kTimeForAllTurns{10000};
/// What a configuration must save to replace the default. The second keeps noise from deciding for a tiny model.
constexpr double kLeastShareSaved = 0.01;
constexpr double kLeastMsSaved = 0.05;

/// The median time of a round. It has one row, which every server can run whatever its flags, and commits nothing.
double time_turn(Cluster& cluster, int configuration, Milliseconds allowance, const ReadClock& now) {
  const proto::Round round{{{.position = 1, .drafts = {}, .new_pages = {}}}};
  const auto start = now();
  cluster.run(proto::Configure{configuration});
  cluster.run(round);  // Records the graphs.
  std::vector<double> times;
  while (times.empty() || (times.size() < kRoundsInTurn && now() - start < allowance)) {
    const auto before = now();
    cluster.run(round);
    times.push_back(Milliseconds(now() - before).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// Each configuration's best turn, in milliseconds a round.
std::vector<double> time_all(Cluster& cluster, int count, const ReadClock& now) {
  cluster.run(proto::Open{});
  cluster.run(proto::Prefill{.tokens = {0}, .new_pages = {0}, .sample = true});
  std::vector<double> times(count, std::numeric_limits<double>::infinity());
  const auto start = now();
  for (int turn = 0; turn < kTurns && now() - start < kTimeForAllTurns; ++turn) {
    for (int i = 0; i < count; ++i) {
      times[i] = std::min(times[i], time_turn(cluster, i, kTimeForAllTurns / (kTurns * count), now));
    }
  }
  return times;
}

int find_fastest(Cluster& cluster, const std::vector<std::string>& names, const ReadClock& now) {
  spdlog::info("Timing {} launch configurations, once for this card, build and model", names.size());
  const std::vector<double> times = time_all(cluster, static_cast<int>(names.size()), now);
  for (std::size_t i = 0; i < names.size(); ++i) spdlog::info("  {}: {:.2f} ms a round", names[i], times[i]);
  const auto best = std::ranges::min_element(times);
  const bool is_worth_it = times[0] - *best >= std::max(kLeastShareSaved * times[0], kLeastMsSaved);
  return is_worth_it ? static_cast<int>(best - times.begin()) : 0;
}

std::optional<int> find_cached(const std::vector<std::string>& names, const LaunchCache& cache) {
  const auto found = std::ranges::find(names, cache.read());
  return found == names.end() ? std::nullopt : std::optional(static_cast<int>(found - names.begin()));
}

}  // namespace

LaunchKey launch_key(const ClusterOptions& options, const std::string& kernels) {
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

int tune_launches(Cluster& cluster, const std::vector<std::string>& names, const LaunchCache& cache,
                  const ReadClock& now) {
  std::optional<int> choice = find_cached(names, cache);
  const bool was_cached = choice.has_value();
  if (!choice) {
    const int fastest = find_fastest(cluster, names, now);
    // A server that started beside this one may have chosen meanwhile, and the two should give the same output.
    choice = find_cached(names, cache);
    if (!choice) cache.write(names[choice.emplace(fastest)]);
  }
  cluster.run(proto::Configure{*choice});
  spdlog::info("Launch configuration: {}{}", names[*choice], was_cached ? ", as cached" : "");
  return *choice;
}

}  // namespace tandem::cluster
