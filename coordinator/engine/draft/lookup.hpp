// Drafts that copy what followed an earlier occurrence of a sequence's last tokens.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "coordinator/engine/draft/listings.hpp"

namespace tandem::engine {

class Lookup {
 public:
  static constexpr int kMatchTokens = 12;

  /// The encoder must outlive the lookup.
  Lookup(int prompt_tokens, ListingEncoder& encoder);

  /// Takes in the new end of the sequence. `tokens` is always the whole of it.
  void extend(std::span<const int> tokens);
  /// At most `limit` drafts, or none without a match or while backing off. Call it once a round.
  std::vector<int> propose(int limit);
  /// Learns how the last proposal fared.
  void record(int drafted, int accepted);

 private:
  void append(int token);

  int prompt_tokens_;
  ListingEncoder* encoder_;
  ListingReader reader_;
  int read_ = 0;  ///< Of the sequence's tokens.
  /// Those tokens, in which each of the prompt's listings is followed by its plain text. Being later, that is
  /// preferred.
  std::vector<int> tokens_;
  std::uint64_t hash_ = 0;  ///< Of the last kMatchTokens of those.
  /// A hash table from kMatchTokens tokens to where they last ended, or 0. Collisions overwrite, so a hit is checked.
  std::vector<int> ends_;
  int source_ = 0;  ///< The index of the token to copy next, or 0.
  int length_;      ///< Of the next proposal.
  int backoff_ = 0;
  int rounds_to_skip_ = 0;
};

}  // namespace tandem::engine
