#include "coordinator/engine/draft/round_costs.hpp"

#include <algorithm>
#include <cmath>

namespace tandem::engine {
namespace {

// Bands are 3,000 tokens wide at first, and 19,000 at a depth of 85,000. Within one, a round grows by a few percent.
constexpr double kShallowDepth = 16384;
constexpr double kBandsPerDoubling = 4;

constexpr double kNewTimingWeight = 0.25;
constexpr int kFreshRounds = 64;
/// A stall may raise an estimate by little, since a count that looks slow is not timed again for long.
constexpr double kLargestTimingJump = 1.25;

// The rounds after which an estimate has halved. Trying each other count again then wastes 0.1% of the time.
constexpr double kTimingHalfLife = 1024;
constexpr double kGuessHalfLife = 64;

/// Relative to a plain round, for counts that have not been timed.
double assumed_cost(int drafts) { return 1 + 0.1 * drafts; }

double aged(double milliseconds, std::int64_t rounds, double half_life) {
  return milliseconds / (1 + static_cast<double>(rounds) / half_life);
}

std::pair<int, int> key_of(RoundLoad load) {
  return {load.sequences, static_cast<int>(kBandsPerDoubling * std::log2(1 + load.depth / kShallowDepth))};
}

}  // namespace

void RoundCosts::record(RoundLoad load, int drafts, double milliseconds) {
  Table& table = tables_[key_of(load)];
  Timing& timing = table.timings[drafts];
  // Mishaps only ever slow a round, so a faster run replaces a timing that is old or unproven.
  const bool is_old = table.rounds - timing.last_round > kFreshRounds;
  if (timing.runs == 0 || ((is_old || !timing.is_known()) && milliseconds < timing.milliseconds)) {
    timing.milliseconds = milliseconds;
  } else if (timing.is_known()) {
    const double capped = std::min(milliseconds, kLargestTimingJump * timing.milliseconds);
    timing.milliseconds += kNewTimingWeight * (capped - timing.milliseconds);
  }
  ++timing.runs;
  timing.last_round = ++table.rounds;
}

double RoundCosts::estimate(RoundLoad load, int drafts) const {
  const auto found = tables_.find(key_of(load));
  if (found == tables_.end()) return assumed_cost(drafts);
  const Table& table = found->second;
  const Timing& timing = table.timings[drafts];
  if (!timing.is_known()) return table.guess(drafts);
  return aged(timing.milliseconds, table.rounds - timing.last_round, kTimingHalfLife);
}

/// It starts from the nearest timed count, and sinks to the least that is plausible: another draft costs something,
/// and one fewer saves no more than its share of the rows.
double RoundCosts::Table::guess(int drafts) const {
  constexpr double kLeastDraftCost = 0.01;
  int nearest = -1;
  double least = 0;
  for (int timed = 0; timed < kMaxSequenceRows; ++timed) {
    if (!timings[timed].is_known()) continue;
    if (nearest < 0 || std::abs(timed - drafts) < std::abs(nearest - drafts)) nearest = timed;
    const double share = timed < drafts ? 1 + kLeastDraftCost * (drafts - timed) : (drafts + 1.0) / (timed + 1);
    least = std::max(least, share * timings[timed].milliseconds);
  }
  if (nearest < 0) return assumed_cost(drafts);
  const double likely = timings[nearest].milliseconds * assumed_cost(drafts) / assumed_cost(nearest);
  return std::max(least, aged(likely, rounds, kGuessHalfLife));
}

}  // namespace tandem::engine
