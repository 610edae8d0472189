// Row-wise ops. N(x) = x / sqrt(mean(x^2) + epsilon) * (1 + weight). Widths are multiples of 8, up to kMaxNormWidth.
#pragma once

#include "kernels/views.hpp"

namespace tandem::kernels {

inline constexpr int kMaxNormWidth = 8192;

struct NormWeights {
  const float* weight = nullptr;
  int width = 0;
  float epsilon = 0;
};

/// residual += update; out = N(residual).
struct AddNorm {
  Partials update;
  float* residual = nullptr;  ///< [rows, width].
  bool accumulate = true;     ///< If false, the update replaces the residual.
  NormWeights norm;
  int rows = 0;
  HalfRows out;
};

/// out = N(x). They may be the same rows.
struct Norm {
  HalfRows x;
  NormWeights norm;
  int rows = 0;
  HalfRows out;
};

/// to[to_rows[t]] = from[from_rows[t]]. A null list stands for t itself, and a negative entry skips the row.
struct CopyRows {
  HalfRows from;
  const int* from_rows = nullptr;
  HalfRows to;
  const int* to_rows = nullptr;
  int rows = 0;
  int width = 0;
};

}  // namespace tandem::kernels
