// Shapes decode rounds: which drafts each sequence gets, and what their outcome teaches.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/engine/draft/speculation.hpp"
#include "coordinator/engine/schedule/sequence.hpp"

namespace tandem::engine {

class Rounds {
 public:
  /// The vocabulary must outlive it.
  Rounds(const Speculation& speculation, const Vocabulary& vocabulary);

  [[nodiscard]] int most_drafts() const { return has_drafter_ || lookup_ ? kMaxSequenceRows - 1 : 0; }
  /// Indexing a chunk at a time keeps a long prompt from stalling the other streams.
  void index_prompt(Sequence& sequence);

  /// The pages for a round without drafts must be free. Appends to `expected`.
  proto::Round start(std::span<Sequence* const> batch, std::vector<ExpectedResult>& expected);
  void finish(Sequence& sequence, const ExpectedResult& expected, proto::SequenceResult result);
  void record_time(std::span<const ExpectedResult> expected, double milliseconds);

 private:
  [[nodiscard]] int draft_count_for(std::span<Sequence* const> batch, int most_drafts) const;
  proto::TailUpdate update_tail(std::span<Sequence* const> batch);

  bool has_drafter_;
  int drafter_limit_;
  bool lookup_;
  ListingEncoder listings_;
  std::optional<int> fixed_drafts_;
  DraftTuner tuner_;
  RoundLoad load_;  ///< Of the latest round.
  std::vector<bool> in_head_;
  /// The sequences own it, so it ends with the last of them, and when the workers fail.
  std::weak_ptr<DraftTail> tail_;
};

}  // namespace tandem::engine
