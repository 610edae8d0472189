// Sizes that the coordinator, the protocol and the kernels agree on.
#pragma once

namespace tandem {

inline constexpr int kPageTokens = 64;       ///< Tokens in a KV page.
inline constexpr int kMaxRoundRows = 64;     ///< Sequences times the widest one's rows, in a decode round.
inline constexpr int kMaxSequenceRows = 16;  ///< One sequence's anchor and drafts in a round.
inline constexpr int kMaxDrafts = 7;         ///< From a drafter, for one sequence in a round.
inline constexpr int kMaxSlots = 8;
inline constexpr int kMaxRanks = 4;
inline constexpr int kMaxTopLogprobs = 20;

template <typename Int>
constexpr Int ceil_div(Int value, Int divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename Int>
constexpr Int round_up(Int value, Int multiple) {
  return ceil_div(value, multiple) * multiple;
}

constexpr int pages_for(int tokens) { return ceil_div(tokens, kPageTokens); }

}  // namespace tandem
