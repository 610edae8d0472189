// Rotary positions. Pair (i, i + kRotaryDim / 2) of a head turns by its position times frequency i. That product is
// taken in FP64: in FP32 it would be off by up to 0.03 radians at a million tokens.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "common/model/config.hpp"
#include "kernels/views.hpp"

namespace tandem::kernels {

inline constexpr int kRotaryPairs = kRotaryDim / 2;
inline constexpr int kRopeAxes = 3;

struct Rope {
  std::array<float, kRotaryPairs> frequencies{};
  float magnitude = 1;  ///< Of a turn: it multiplies the sine and the cosine.
};

inline Rope plain_rope(float theta) {
  Rope rope;
  for (int i = 0; i < kRotaryPairs; ++i) {
    rope.frequencies[i] = 1.0F / std::pow(theta, static_cast<float>(i) / kRotaryPairs);
  }
  return rope;
}

/// YaRN, for `factor` times the positions that the model was trained on. Pairs that turned less than once over those
/// are slowed by the factor, pairs that turned over 32 times are left alone, and a ramp joins the two. 1 is plain RoPE.
inline Rope yarn_rope(float theta, int trained_positions, float factor) {
  const auto pair_with = [&](double turns) {
    return kRotaryPairs * std::log(trained_positions / (2 * std::numbers::pi * turns)) / std::log(double{theta});
  };
  const double first = std::max(std::floor(pair_with(32)), 0.0);
  const double last = std::max(std::ceil(pair_with(1)), first + 1);
  Rope rope = plain_rope(theta);
  for (int i = 0; i < kRotaryPairs; ++i) {
    const double ramp = std::clamp((i - first) / (last - first), 0.0, 1.0);
    rope.frequencies[i] *= static_cast<float>(1 - ramp + ramp / factor);
  }
  rope.magnitude = 1 + 0.1F * std::log(factor);
  return rope;
}

/// The position by which a pair of a batch's row turns. The pairs take the axes in turn (interleaved M-RoPE).
TANDEM_HOST_DEVICE inline int rotary_position(const Batch& batch, int row, int pair) {
  if (batch.rope_positions != nullptr) return batch.rope_positions[row * kRopeAxes + pair % kRopeAxes];
  const SequenceRows& sequence = batch.sequences[row / batch.width];
  return sequence.position + sequence.rope_offset + row % batch.width;
}

}  // namespace tandem::kernels
