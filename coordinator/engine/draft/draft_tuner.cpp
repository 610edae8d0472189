#include "coordinator/engine/draft/draft_tuner.hpp"

#include <algorithm>

namespace tandem::engine {
namespace {

constexpr double kTypicalChance = 0.75;
constexpr double kTypicalWeight = 2;  ///< In drafts judged.
constexpr double kMemoryPerRound = 0.95;

/// Timings expire because cost changes with depth. Expiry is also what makes other draft counts get tried again.
constexpr std::int64_t kTimingLifeRounds = 512;
constexpr double kNewTimingWeight = 0.25;
/// A stall may raise an estimate by little, since a count that looks slow is not timed again until it expires.
constexpr double kLargestTimingJump = 1.25;

/// Relative to a plain round, for counts that have not been timed.
double assumed_cost(int drafts) { return 1 + 0.1 * drafts; }

double expected_tokens(double chance, int drafts) {
  double tokens = 1;
  for (int i = 0; i < drafts; ++i) tokens = 1 + chance * tokens;
  return tokens;
}

}  // namespace

void Acceptance::record(int drafted, int accepted) {
  kept_ = kMemoryPerRound * kept_ + accepted;
  judged_ = kMemoryPerRound * judged_ + std::min(drafted, accepted + 1);
}

double Acceptance::chance() const { return (kept_ + kTypicalChance * kTypicalWeight) / (judged_ + kTypicalWeight); }

int DraftTuner::choose(std::span<const double> chances) const {
  int best = 0;
  double best_rate = 0;
  for (int drafts = 0; drafts <= kMaxDrafts; ++drafts) {
    double tokens = 0;
    for (const double chance : chances) tokens += expected_tokens(chance, drafts);
    const double rate = tokens / cost(static_cast<int>(chances.size()), drafts);
    if (rate > best_rate) {
      best = drafts;
      best_rate = rate;
    }
  }
  return best;
}

void DraftTuner::record(int sequences, int drafts, double milliseconds) {
  Timing& timing = timings_[sequences][drafts];
  if (has_expired(timing)) timing.runs = 0;
  if (is_current(timing)) {
    const double capped = std::min(milliseconds, kLargestTimingJump * timing.milliseconds);
    timing.milliseconds += kNewTimingWeight * (capped - timing.milliseconds);
  } else {
    timing.milliseconds = timing.runs == 0 ? milliseconds : std::min(milliseconds, timing.milliseconds);
  }
  ++timing.runs;
  timing.last_round = ++round_;
}

bool DraftTuner::has_expired(const Timing& timing) const { return round_ - timing.last_round >= kTimingLifeRounds; }

bool DraftTuner::is_current(const Timing& timing) const {
  // One run proves nothing, since it may include the capture of the shape's CUDA graph.
  return timing.runs > 1 && !has_expired(timing);
}

double DraftTuner::cost(int sequences, int drafts) const {
  // A guess from the nearest timed count is hopeful, so that a count which might be better gets tried: more drafts
  // cost only a little more, and fewer save in proportion to the rows.
  const auto& timings = timings_[sequences];
  for (int timed = drafts; timed >= 0; --timed) {
    if (is_current(timings[timed])) return timings[timed].milliseconds * assumed_cost(drafts) / assumed_cost(timed);
  }
  for (int timed = drafts + 1; timed <= kMaxDrafts; ++timed) {
    if (is_current(timings[timed])) return timings[timed].milliseconds * (drafts + 1) / (timed + 1);
  }
  return assumed_cost(drafts);
}

}  // namespace tandem::engine
