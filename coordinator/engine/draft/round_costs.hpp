// What a round takes with each number of drafts, measured while serving.
//
// No formula would do. A chain pays a pass for each draft and a block drafter one for all, products step up at every
// eighth row, attention pays for rows in proportion to the depth, and each row of a mixture reads more experts.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <utility>

#include "common/limits.hpp"

namespace tandem::engine {

/// What a round's time depends on besides its drafts.
struct RoundLoad {
  int sequences = 1;
  int depth = 0;  ///< The tokens of all of them.
};

class RoundCosts {
 public:
  void record(RoundLoad load, int drafts, double milliseconds);
  /// For comparing counts under one load. It sinks while a count goes unused, so that one which might be better gets
  /// timed, and the sooner the closer it was.
  [[nodiscard]] double estimate(RoundLoad load, int drafts) const;

 private:
  struct Timing {
    double milliseconds = 0;
    std::int64_t runs = 0;
    std::int64_t last_round = 0;

    /// One run proves nothing, since it may include the capture of the shape's CUDA graph.
    [[nodiscard]] bool is_known() const { return runs > 1; }
  };

  /// For loads that are alike.
  struct Table {
    std::array<Timing, kMaxSequenceRows> timings{};  ///< By drafts.
    std::int64_t rounds = 0;

    [[nodiscard]] double guess(int drafts) const;
  };

  std::map<std::pair<int, int>, Table> tables_;  ///< By sequences and band of depth.
};

}  // namespace tandem::engine
