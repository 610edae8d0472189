// `--draft-tokens auto`: the number of the drafter's tokens that yields the most tokens a millisecond.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "common/limits.hpp"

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
  /// From 0 to kMaxDrafts, for a round of sequences with these chances of acceptance.
  [[nodiscard]] int choose(std::span<const double> chances) const;
  void record(int sequences, int drafts, double milliseconds);

 private:
  struct Timing {
    double milliseconds = 0;
    std::int64_t runs = 0;
    std::int64_t last_round = 0;
  };

  [[nodiscard]] bool has_expired(const Timing& timing) const;
  [[nodiscard]] bool is_current(const Timing& timing) const;
  [[nodiscard]] double cost(int sequences, int drafts) const;

  std::array<std::array<Timing, kMaxDrafts + 1>, kMaxSlots + 1> timings_{};  ///< By sequences, then drafts.
  std::int64_t round_ = 0;
};

}  // namespace tandem::engine
