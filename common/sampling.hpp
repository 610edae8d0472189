#pragma once

#include <cstdint>
#include <limits>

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

  /// False for NaN too.
  [[nodiscard]] bool is_valid() const {
    const auto within = [](float value, float least, float most) { return value >= least && value <= most; };
    constexpr float kFinite = std::numeric_limits<float>::max();
    return within(presence_penalty, -kFinite, kFinite) && within(frequency_penalty, -kFinite, kFinite) &&
           temperature >= 0 && top_k >= 0 && within(top_p, 0, 1) && within(min_p, 0, 1) && repetition_penalty > 0;
  }

  bool operator==(const SamplingSettings&) const = default;
};

}  // namespace tandem
