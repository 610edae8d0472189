// Row-wise ops. N(x) = x / sqrt(mean(x^2) + epsilon) * (1 + weight). Widths are multiples of 8, up to kMaxNormWidth.
#pragma once

#include <cstdint>

#include "kernels/views.hpp"

namespace tandem::kernels {

inline constexpr int kMaxNormWidth = 8192;

struct NormWeights {
  const float* weight = nullptr;
  int width = 0;
  float epsilon = 0;
};

/// What a 32-bit word at `index` adds to a checksum. A change to any one word changes the sum.
TANDEM_HOST_DEVICE constexpr std::uint32_t checksum_term(std::uint32_t word, int index) {
  const std::uint32_t mixed = (word + static_cast<std::uint32_t>(index) * 0x7FEB352DU) * 0x9E3779B1U;
  return (mixed ^ mixed >> 15U) * 0x85EBCA6BU;
}

/// residual += update; out = N(residual).
struct AddNorm {
  Partials update;
  float* residual = nullptr;  ///< [rows, width].
  bool accumulate = true;     ///< If false, the update replaces the residual.
  NormWeights norm;
  int rows = 0;
  HalfRows out;
  /// If not null, the checksum_term() of each value of the new residual, at its column, is added here.
  std::uint32_t* checksum = nullptr;

  /// The same op for `count` of its rows.
  [[nodiscard]] AddNorm slice(int first, int count) const {
    AddNorm part = *this;
    part.update.data = update.row(first);
    part.residual += std::ptrdiff_t{first} * norm.width;
    part.rows = count;
    part.out = out.from_row(first);
    return part;
  }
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
