#pragma once

#include <cstdint>
#include <span>
#include <stop_token>

namespace tandem::engine {

/// Follows one reply, and says which tokens may come next.
///
/// Tokens are drawn without a mask and then offered. Only when one is declined is a mask made, and that position drawn
/// again. A draw that a mask allows is the same without it, so this gives what masking every token would. Only a
/// token that follows a prefill gets its mask beforehand.
/// A constraint sees the same calls whatever is drafted, one at a time, and never has to take a token back.
class Constraint {
 public:
  virtual ~Constraint() = default;

  /// Runs on the engine's thread, and must be quick. Moves on by `token` and returns true, or else returns false. It
  /// may decline a token that would take long to judge, but must accept one that the mask for this position allows.
  virtual bool accept(int token) = 0;
  /// Runs on a thread of its own. Sets bit `id % 32` of word `id / 32` for the tokens that may come next, and clears
  /// the others. Once it is `cancelled`, it returns soon, and the constraint is not used again.
  virtual void fill_mask(std::span<std::uint32_t> mask, const std::stop_token& cancelled) = 0;
};

}  // namespace tandem::engine
