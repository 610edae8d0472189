// The tail of a drafter's head: a few FP16 rows that can be replaced between rounds, which packed weights cannot.
#pragma once

#include "kernels/views.hpp"

namespace tandem::kernels {

/// The token of a place that has no row. Its logit is finite, as sampling needs, and too low ever to be chosen.
inline constexpr int kVacantToken = 0;
inline constexpr float kVacantLogit = -1e9F;

struct HeadTail {
  HalfRows rows;
  const int* tokens = nullptr;  ///< [places].
  int places = 0;
  int width = 0;  ///< A multiple of 8, up to kMaxNormWidth.
};

/// tail.rows[places[t]] = values[t], for each t below `count`.
struct StoreTail {
  HeadTail tail;
  Partials values;
  const int* places = nullptr;
  int count = 0;
};

/// Returns each row of `logits` followed by x's products with the tail's rows, as a single plane in `scratch`.
struct AppendTail {
  HeadTail tail;
  HalfRows x;
  int rows = 0;
  Partials logits;  ///< A single plane.
  int columns = 0;  ///< Of `logits`.
  float* scratch = nullptr;

  [[nodiscard]] TANDEM_HOST_DEVICE int stride() const { return (columns + tail.places + 7) / 8 * 8; }
  [[nodiscard]] TANDEM_HOST_DEVICE float* out(int row) const { return scratch + std::ptrdiff_t{row} * stride(); }
};

}  // namespace tandem::kernels
