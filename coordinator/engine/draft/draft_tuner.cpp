#include "coordinator/engine/draft/draft_tuner.hpp"

#include <algorithm>

namespace tandem::engine {
namespace {

constexpr double kTypicalChance = 0.75;
constexpr double kTypicalWeight = 1;  ///< In drafts judged.
constexpr double kMemoryPerRound = 0.95;
constexpr double kBestChance = 0.99;

constexpr double kPlaceMemoryPerRound = 0.998;
constexpr double kEarlierPlaceWeight = 8;  ///< In drafts kept: a place is thought to be like the one before it.

/// Each count is a graph to record and to time, and among the large ones, neighbours gain about the same.
bool is_candidate(int drafts, int most) { return drafts < 8 || drafts == 11 || drafts == most; }

}  // namespace

void Acceptance::record(int drafted, int accepted) {
  kept_ = kMemoryPerRound * kept_ + accepted;
  judged_ = kMemoryPerRound * judged_ + std::min(drafted, accepted + 1);
}

double Acceptance::chance() const { return (kept_ + kTypicalChance * kTypicalWeight) / (judged_ + kTypicalWeight); }

int DraftTuner::choose(std::span<const double> chances, int depth, int most) const {
  const RoundLoad load{static_cast<int>(chances.size()), depth};
  std::array<double, kMaxSlots> all_kept{};  // For each sequence, the chance that its drafts so far are all kept.
  all_kept.fill(1);
  double tokens = load.sequences;
  double factor = 1;
  int best = 0;
  double best_rate = tokens / costs_.estimate(load, 0);
  for (int drafts = 1; drafts <= most; ++drafts) {
    // The first place goes by the chances alone, so that one hard text cannot end drafting for the next.
    const Place& place = places_[drafts - 1];
    if (drafts > 1) factor = (place.kept + kEarlierPlaceWeight * factor) / (place.expected + kEarlierPlaceWeight);
    for (int i = 0; i < load.sequences; ++i) {
      all_kept[i] *= std::min(factor * chances[i], kBestChance);
      tokens += all_kept[i];
    }
    if (!is_candidate(drafts, most)) continue;
    if (const double rate = tokens / costs_.estimate(load, drafts); rate > best_rate) {
      best = drafts;
      best_rate = rate;
    }
  }
  return best;
}

void DraftTuner::record_drafts(Acceptance& acceptance, int drafted, int accepted) {
  const int judged = std::min(drafted, accepted + 1);
  for (int i = 0; i < std::ssize(places_); ++i) {
    Place& place = places_[i];
    place.kept = kPlaceMemoryPerRound * place.kept + (i < accepted ? 1 : 0);
    place.expected = kPlaceMemoryPerRound * place.expected + (i < judged ? acceptance.chance() : 0);
  }
  acceptance.record(drafted, accepted);
}

}  // namespace tandem::engine
