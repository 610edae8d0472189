// The only file in which products are contracted into FMA. Tiles of every height must round alike, so each product
// here feeds exactly one addition, and CMakeLists.txt tells the compiler to fuse all of them.
#include "kernels/cpu/products.hpp"

#include "kernels/cpu/math.hpp"

namespace tandem::kernels::cpu {
namespace {

// Both tiles keep 12 sums in AVX2's 16 registers.
constexpr int kDotRows = 3;
constexpr int kPanelRows = 6;
constexpr int kPanelVectors = kPanelColumns / kLanes;

/// The sums of the neighbouring lanes of `a` and of `b`, within each half: a0+a1, a2+a3, b0+b1, b2+b3, a4+a5, ...
inline Vector add_pairs(const Vector& a, const Vector& b) {
  return __builtin_shufflevector(a, b, 0, 2, 8, 10, 4, 6, 12, 14) +
         __builtin_shufflevector(a, b, 1, 3, 9, 11, 5, 7, 13, 15);
}

template <int kRows>
void dot_tile(Strided<const float> a, Strided<const float> b, int depth, Strided<float> out) {
  Vector sums[kRows][kDotColumns] = {};
  for (int k = 0; k < depth; k += kLanes) {
    for (int column = 0; column < kDotColumns; ++column) {
      const Vector right = vector_at(b.row(column) + k);
      for (int row = 0; row < kRows; ++row) sums[row][column] += vector_at(a.row(row) + k) * right;
    }
  }
#pragma GCC unroll 3
  for (int row = 0; row < kRows; ++row) {
    const Vector halves = add_pairs(add_pairs(sums[row][0], sums[row][1]), add_pairs(sums[row][2], sums[row][3]));
    for (int column = 0; column < kDotColumns; ++column) out.row(row)[column] = halves[column] + halves[column + 4];
  }
}

/// Covers `rows` rows with tiles of kRows, and what is left with lower ones.
template <int kRows>
void dot_tiles(Strided<const float> a, Strided<const float> b, int rows, int depth, Strided<float> out) {
  int row = 0;
  for (; row + kRows <= rows; row += kRows) dot_tile<kRows>(a.from(row, 0), b, depth, out.from(row, 0));
  if constexpr (kRows > 1) dot_tiles<kRows - 1>(a.from(row, 0), b, rows - row, depth, out.from(row, 0));
}

template <int kRows>
void panel_tile(Strided<const float> a, const float* panel, int depth, Strided<float> out) {
  Vector sums[kRows][kPanelVectors];
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
    for (int i = 0; i < kPanelVectors; ++i) sums[row][i] = vector_at(out.row(row) + i * kLanes);
  }
  for (int k = 0; k < depth; ++k, panel += kPanelColumns) {
    for (int row = 0; row < kRows; ++row) {
      for (int i = 0; i < kPanelVectors; ++i) sums[row][i] += a.row(row)[k] * vector_at(panel + i * kLanes);
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
    for (int i = 0; i < kPanelVectors; ++i) vector_at(out.row(row) + i * kLanes) = sums[row][i];
  }
}

template <int kRows>
void panel_tiles(Strided<const float> a, const float* panel, int rows, int depth, Strided<float> out) {
  int row = 0;
  for (; row + kRows <= rows; row += kRows) panel_tile<kRows>(a.from(row, 0), panel, depth, out.from(row, 0));
  if constexpr (kRows > 1) panel_tiles<kRows - 1>(a.from(row, 0), panel, rows - row, depth, out.from(row, 0));
}

}  // namespace

TANDEM_VECTORIZED void dot_rows(Strided<const float> a, Strided<const float> b, ProductShape shape,
                                Strided<float> out) {
  for (int column = 0; column < shape.columns; column += kDotColumns) {
    dot_tiles<kDotRows>(a, b.from(column, 0), shape.rows, shape.depth, out.from(0, column));
  }
}

TANDEM_VECTORIZED void add_panel_product(Strided<const float> a, Strided<const float> panels, ProductShape shape,
                                         Strided<float> out) {
  for (int column = 0; column < shape.columns; column += kPanelColumns) {
    panel_tiles<kPanelRows>(a, panels.row(column / kPanelColumns), shape.rows, shape.depth, out.from(0, column));
  }
}

}  // namespace tandem::kernels::cpu
