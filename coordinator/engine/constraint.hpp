#pragma once

#include <cstdint>
#include <span>

namespace tandem::engine {

/// Follows one reply, and says which tokens may come next. Only the engine's thread calls it, once it is submitted.
/// It never has to take a token back: drafts reach it only when they are verified.
class Constraint {
 public:
  virtual ~Constraint() = default;

  /// Moves on by `token` and returns true, or else returns false and stays. It must accept all that fill_mask() allows.
  virtual bool accept(int token) = 0;
  /// Sets bit `id % 32` of word `id / 32` for the tokens that may come next, at least one, and clears the others. The
  /// words just cover the vocabulary. Returns false, and may leave them alone, if every token may.
  virtual bool fill_mask(std::span<std::uint32_t> words) = 0;
};

}  // namespace tandem::engine
