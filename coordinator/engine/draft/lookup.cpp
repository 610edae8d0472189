#include "coordinator/engine/draft/lookup.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "common/limits.hpp"

namespace tandem::engine {
namespace {

// With the anchor these make 8 and 16 rows, so lookups add few shapes of round.
constexpr int kShortProposal = kMaxSequenceRows / 2 - 1;
constexpr int kLongProposal = kMaxSequenceRows - 1;
/// A proposal that gains less did worse than the drafter's tokens that it displaced.
constexpr int kWorthwhileDrafts = 3;
constexpr int kLongestBackoff = 64;
constexpr int kRoomForOutput = 16384;

std::size_t hash(std::span<const int> tokens) {
  std::uint64_t value = 0;
  for (const int token : tokens) value = (value + token) * 0x9e3779b97f4a7c15;
  return value >> 32;
}

}  // namespace

Lookup::Lookup(int prompt_tokens)
    : ends_(std::bit_ceil(2 * static_cast<std::size_t>(prompt_tokens + kRoomForOutput))), length_(kShortProposal) {}

void Lookup::extend(std::span<const int> tokens) {
  const auto ending_at = [&](int end) { return tokens.subspan(end - kMatchTokens, kMatchTokens); };
  while (std::cmp_less(indexed_, tokens.size())) {
    // Staying with a source that goes on matching beats the latest occurrence when a file repeats itself.
    source_ = source_ > 0 && tokens[source_] == tokens[indexed_] ? source_ + 1 : 0;
    if (++indexed_ < kMatchTokens) continue;
    const int earlier = std::exchange(ends_[hash(ending_at(indexed_)) & (ends_.size() - 1)], indexed_);
    if (source_ == 0 && earlier > 0 && std::ranges::equal(ending_at(earlier), ending_at(indexed_))) source_ = earlier;
  }
}

std::vector<int> Lookup::propose(std::span<const int> tokens, int limit) {
  if (rounds_to_skip_ > 0) {
    --rounds_to_skip_;
    return {};
  }
  if (source_ == 0) return {};
  // A copy that reaches the sequence's end is of a repeating pattern, and goes round again.
  const std::span<const int> source = tokens.subspan(source_);
  std::vector<int> drafts(std::min(limit, length_));
  for (std::size_t i = 0; i < drafts.size(); ++i) drafts[i] = source[i % source.size()];
  return drafts;
}

void Lookup::record(int drafted, int accepted) {
  length_ = accepted >= std::min(drafted, kShortProposal) ? kLongProposal : kShortProposal;
  const bool missed = accepted < std::min(drafted, kWorthwhileDrafts);
  backoff_ = missed ? std::clamp(2 * backoff_, 1, kLongestBackoff) : 0;
  rounds_to_skip_ = backoff_;
}

}  // namespace tandem::engine
