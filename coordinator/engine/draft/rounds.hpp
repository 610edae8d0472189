// Shapes decode rounds: which drafts each sequence gets, and what their outcome teaches.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "coordinator/engine/draft/speculation.hpp"
#include "coordinator/engine/schedule/sequence.hpp"

namespace tandem::engine {

class Rounds {
 public:
  explicit Rounds(const Speculation& speculation);

  [[nodiscard]] int most_drafts() const { return mtp_ || lookup_ ? kMaxSequenceRows - 1 : 0; }
  /// Indexing a chunk at a time keeps a long prompt from stalling the other streams.
  void index_prompt(Sequence& sequence) const;

  /// The cache must have the free pages for a round without drafts. Appends to `shares`.
  proto::Round start(std::span<Sequence* const> batch, PrefixCache& cache, std::vector<Share>& shares) const;
  static void finish(Sequence& sequence, const Share& share, proto::SequenceResult result);
  void record_time(std::span<const Share> shares, double milliseconds);

 private:
  [[nodiscard]] int mtp_drafts_for(std::span<Sequence* const> batch) const;

  bool mtp_;
  bool lookup_;
  std::optional<int> fixed_drafts_;
  DraftTuner tuner_;
};

}  // namespace tandem::engine
