// Drafts that copy what followed an earlier occurrence of a sequence's last tokens.
#pragma once

#include <span>
#include <vector>

namespace tandem::engine {

class Lookup {
 public:
  static constexpr int kMatchTokens = 12;

  explicit Lookup(int prompt_tokens);

  /// Takes in the new end of the sequence. `tokens` is always the whole of it, here and in propose().
  void extend(std::span<const int> tokens);
  /// At most `limit` drafts, or none without a match or while backing off. Call it once a round.
  std::vector<int> propose(std::span<const int> tokens, int limit);
  /// Learns how the last proposal fared.
  void record(int drafted, int accepted);

 private:
  /// A hash table from kMatchTokens tokens to where they last ended, or 0. Collisions overwrite, so a hit is checked.
  std::vector<int> ends_;
  int indexed_ = 0;
  int source_ = 0;  ///< The index of the token to copy next, or 0.
  int length_;      ///< Of the next proposal.
  int backoff_ = 0;
  int rounds_to_skip_ = 0;
};

}  // namespace tandem::engine
