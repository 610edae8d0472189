// `--draft-tokens auto`: the number of the drafter's tokens that yields the most tokens a millisecond.
#pragma once

#include <array>
#include <span>

#include "coordinator/engine/draft/round_costs.hpp"

namespace tandem::engine {

/// How the drafter has fared lately with one sequence.
class Acceptance {
 public:
  /// Call it each round. Rounds without drafts let the estimate drift back to a typical value.
  void record(int drafted, int accepted);
  /// The chance that a draft is kept, given that those before it were.
  [[nodiscard]] double chance() const;

 private:
  double kept_ = 0;
  double judged_ = 0;
};

class DraftTuner {
 public:
  /// From 0 to `most`, for a round of sequences with these chances of acceptance and `depth` tokens together.
  [[nodiscard]] int choose(std::span<const double> chances, int depth, int most) const;
  /// Call it each round for each sequence that lookup did not serve. It also updates `acceptance`.
  void record_drafts(Acceptance& acceptance, int drafted, int accepted);
  void record_time(RoundLoad load, int drafts, double milliseconds) { costs_.record(load, drafts, milliseconds); }

 private:
  /// How the drafts at one place in their rounds have fared against their sequences' chances. A block drafter, for
  /// one, is worse beyond the width that it was trained for.
  struct Place {
    double kept = 0;
    double expected = 0;
  };

  std::array<Place, kMaxSequenceRows - 1> places_{};
  RoundCosts costs_;
};

}  // namespace tandem::engine
