// Single values of the vision ops, for both backends.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/vision.hpp"

namespace tandem::kernels {

struct PatchPlace {
  int y;
  int x;
};

TANDEM_HOST_DEVICE inline PatchPlace place_of(const PatchRun& run, int row) {
  const int patch = run.first + row;
  const int cell = patch / kCellPatches;
  const int cell_columns = run.grid_columns / 2;
  return {cell / cell_columns * 2 + patch / 2 % 2, cell % cell_columns * 2 + patch % 2};
}

TANDEM_HOST_DEVICE inline float patch_value(const CutPatches& op, PatchPlace place, int column) {
  constexpr int kPlane = kPatchPixels * kPatchPixels;
  const int frame = column / kPlane % 2 * (op.frames - 1);
  const std::ptrdiff_t y = (frame * op.run.grid_rows + place.y) * kPatchPixels + column % kPlane / kPatchPixels;
  const std::ptrdiff_t pixel = (y * op.run.grid_columns + place.x) * kPatchPixels + column % kPatchPixels;
  const int channel = column / (2 * kPlane);
  return static_cast<float>(op.rgb[pixel * 3 + channel]) / 127.5F - 1;
}

/// Where entry `index` of `count` falls between two of `side` entries.
struct Between {
  TANDEM_HOST_DEVICE Between(int index, int count, int side)
      : low(index * (side - 1) / (count - 1)),
        high(std::min(low + 1, side - 1)),
        share(static_cast<float>(index * (side - 1) % (count - 1)) / static_cast<float>(count - 1)) {}

  [[nodiscard]] TANDEM_HOST_DEVICE float mix(float at_low, float at_high) const {
    return at_low + share * (at_high - at_low);
  }

  int low;
  int high;
  float share;
};

TANDEM_HOST_DEVICE inline float position_value(const AddPositions& op, PatchPlace place, int column) {
  const Between y(place.y, op.run.grid_rows, op.side);
  const Between x(place.x, op.run.grid_columns, op.side);
  const float* upper = op.table + std::ptrdiff_t{y.low} * op.side * op.width + column;
  const float* lower = op.table + std::ptrdiff_t{y.high} * op.side * op.width + column;
  const int left = x.low * op.width;
  const int right = x.high * op.width;
  return y.mix(x.mix(upper[left], upper[right]), x.mix(lower[left], lower[right]));
}

/// Dimension `dim` of a head in a row of `x`, after RoPE.
TANDEM_HOST_DEVICE inline float turned_value(const BiasedRows& x, int row, PatchPlace place, int head, int head_dim,
                                             int dim) {
  constexpr float kLog2Base = 13.2877124F;  // Of 10,000.
  const int pairs = head_dim / 2;
  const int axis_pairs = pairs / 2;
  const int pair = dim < pairs ? dim : dim - pairs;
  const int step = pair < axis_pairs ? pair : pair - axis_pairs;
  const float angle = static_cast<float>(pair < axis_pairs ? place.y : place.x) *
                      exp2f(-kLog2Base * static_cast<float>(step) / static_cast<float>(axis_pairs));
#ifdef __CUDA_ARCH__
  float sine = 0;
  float cosine = 0;
  sincospif(angle * std::numbers::inv_pi_v<float>, &sine, &cosine);  // Unlike sincosf, it needs no local memory.
#else
  const float sine = std::sin(angle);
  const float cosine = std::cos(angle);
#endif
  const float first = x.at(row, head * head_dim + pair);
  const float second = x.at(row, head * head_dim + pair + pairs);
  return dim < pairs ? first * cosine - second * sine : second * cosine + first * sine;
}

/// GELU's tanh form is x * sigmoid(this).
TANDEM_HOST_DEVICE inline float gelu_logit(float x) { return 1.59576912F * x * (1 + 0.044715F * x * x); }

TANDEM_HOST_DEVICE inline float erf_gelu(float x) { return x / 2 * (1 + erff(x / std::numbers::sqrt2_v<float>)); }

}  // namespace tandem::kernels
