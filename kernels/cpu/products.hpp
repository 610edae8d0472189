// The two FP32 matrix products that the CPU backend spends its time in. Each result is added up in an order that
// depends only on the depth, so it has the same bits whatever the other rows and columns are, and however many.
#pragma once

#include <cstddef>

namespace tandem::kernels::cpu {

template <typename Float>
struct Strided {
  Float* data;
  std::ptrdiff_t stride;

  [[nodiscard]] Float* row(int index) const { return data + index * stride; }
  [[nodiscard]] Strided from(int first_row, int first_column) const { return {row(first_row) + first_column, stride}; }
};

struct ProductShape {
  int rows;
  int columns;
  int depth;
};

inline constexpr int kDotColumns = 4;

/// out = a b^T. The columns are a multiple of kDotColumns, and the depth is one of kLanes.
void dot_rows(Strided<const float> a, Strided<const float> b, ProductShape shape, Strided<float> out);

inline constexpr int kPanelColumns = 16;

/// out += a b, where b is cut into panels [depth][kPanelColumns], each a row of `panels`.
void add_panel_product(Strided<const float> a, Strided<const float> panels, ProductShape shape, Strided<float> out);

}  // namespace tandem::kernels::cpu
