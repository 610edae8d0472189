#pragma once

#include <cstdint>

namespace tandem {

/// How a token is drawn; the steps apply in the order of the fields. The defaults change nothing.
struct SamplingSettings {
  float presence_penalty = 0;   ///< Subtracted from the logit of each token generated before.
  float frequency_penalty = 0;  ///< Subtracted once for each time it was generated.
  float temperature = 1;        ///< 0 is greedy.
  int top_k = 0;                ///< 0 keeps every token.
  float top_p = 1;
  float min_p = 0;
  std::uint64_t seed = 0;
  /// Comes first of all: divides the positive logit of a token generated before, and multiplies a negative one.
  float repetition_penalty = 1;

  bool operator==(const SamplingSettings&) const = default;
};

}  // namespace tandem
