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
constexpr int kPlacesPerToken = 3;  ///< In the hash table. Listings can nearly double the tokens.

constexpr std::uint64_t kHashFactor = 0x9e3779b97f4a7c15;
/// What a token has been multiplied by when it leaves the hash.
constexpr std::uint64_t kOldestFactor = [] {
  std::uint64_t power = 1;
  for (int i = 0; i < Lookup::kMatchTokens; ++i) power *= kHashFactor;
  return power;
}();

}  // namespace

Lookup::Lookup(int prompt_tokens, ListingEncoder& encoder)
    : prompt_tokens_(prompt_tokens),
      encoder_(&encoder),
      ends_(std::bit_ceil(kPlacesPerToken * static_cast<std::size_t>(prompt_tokens + kRoomForOutput))),
      length_(kShortProposal) {
  tokens_.reserve(prompt_tokens + kRoomForOutput);
}

void Lookup::extend(std::span<const int> tokens) {
  for (; std::cmp_less(read_, tokens.size()); ++read_) {
    append(tokens[read_]);
    // Nothing may come between a reply and the tokens before it, which it could then not match.
    if (read_ >= prompt_tokens_) continue;
    for (const int token : encoder_->read(reader_, tokens[read_])) append(token);
  }
}

void Lookup::append(int token) {
  tokens_.push_back(token);
  // Staying with a source that goes on matching beats the latest occurrence when a file repeats itself.
  source_ = source_ > 0 && tokens_[source_] == token ? source_ + 1 : 0;
  const int end = static_cast<int>(tokens_.size());
  if (end > kMatchTokens) hash_ -= kOldestFactor * tokens_[end - 1 - kMatchTokens];
  hash_ = (hash_ + token) * kHashFactor;
  if (end < kMatchTokens) return;
  const auto ending_at = [&](int at) { return std::span(tokens_).subspan(at - kMatchTokens, kMatchTokens); };
  const int earlier = std::exchange(ends_[(hash_ >> 32U) & (ends_.size() - 1)], end);
  if (source_ == 0 && earlier > 0 && std::ranges::equal(ending_at(earlier), ending_at(end))) source_ = earlier;
}

std::vector<int> Lookup::propose(int limit) {
  if (rounds_to_skip_ > 0) {
    --rounds_to_skip_;
    return {};
  }
  if (source_ == 0) return {};
  // A copy that reaches the sequence's end is of a repeating pattern, and goes round again.
  const std::span<const int> source = std::span(tokens_).subspan(source_);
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
