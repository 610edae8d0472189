// How far YaRN (kernels/rope.hpp) stretches a model's context.
#pragma once

#include <algorithm>

namespace tandem {

inline constexpr float kMaxYarnFactor = 4;
inline constexpr int kMaxYarnPositions = 1 << 20;

/// A factor of 1 changes nothing.
constexpr int yarn_positions(int trained_positions, float factor) {
  const double stretched = std::min<double>(trained_positions * double{factor}, kMaxYarnPositions);
  return std::max(trained_positions, static_cast<int>(stretched));
}

}  // namespace tandem
