// Inputs on the host.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "common/half.hpp"
#include "common/limits.hpp"

namespace tandem::kernels::test {

/// Row counts on both sides of each tile size. Products change their route after kMaxRoundRows.
inline const std::vector<int> kEdgeRows = {1, 7, 8, 9, 16, 17, 24, 25, 40, 41, 49, 64, 65, 200};

struct RoundShape {
  int count;
  int width;
};

inline std::vector<RoundShape> all_round_shapes() {
  std::vector<RoundShape> shapes;
  for (int count = 1; count <= kMaxSlots; ++count) {
    for (int width = 1; width <= kMaxSequenceRows && count * width <= kMaxRoundRows; ++width) {
      shapes.push_back({count, width});
    }
  }
  return shapes;
}

template <typename T>
struct Matrix {
  Matrix() = default;
  Matrix(int rows, int columns, T value = {})
      : rows(rows), columns(columns), values(std::size_t(rows) * columns, value) {}

  T* operator[](int row) { return values.data() + std::ptrdiff_t{row} * columns; }
  const T* operator[](int row) const { return values.data() + std::ptrdiff_t{row} * columns; }
  [[nodiscard]] std::span<const T> row(int index) const { return {(*this)[index], (*this)[index + 1]}; }

  [[nodiscard]] Matrix slice(int first_row, int count) const {
    Matrix part(0, columns);
    part.rows = count;
    part.values.assign((*this)[first_row], (*this)[first_row + count]);
    return part;
  }

  int rows = 0;
  int columns = 0;
  std::vector<T> values;
};

/// Rounds to a multiple of 2^-12. Sums of such values are exact in FP32 up to 4096.
inline float on_grid(double value) { return static_cast<float>(std::llround(value * 4096)) / 4096; }

inline float rounded_to_half(double value) { return to_float(to_half(static_cast<float>(value))); }

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
inline double silu(double x) { return x * sigmoid(x); }

template <typename T>
double sum_of_squares(const T* values, int count) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += double{values[i]} * values[i];
  return sum;
}

/// Four running sums keep the processor busy. `count` is a multiple of 4.
template <typename A, typename B>
double dot(const A* a, const B* b, int count) {
  double sums[4] = {};
  for (int i = 0; i < count; i += 4) {
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) sums[j] += double{a[i + j]} * b[i + j];
  }
  return sums[0] + sums[1] + sums[2] + sums[3];
}

/// A linear congruential generator: quick, and the same everywhere.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) { bits(); }

  std::uint32_t bits() {
    state_ = state_ * 6364136223846793005ULL + 1442695040888963407ULL;
    return state_ >> 32U;
  }
  int below(int limit) { return static_cast<int>(std::uint64_t{bits()} * limit >> 32U); }
  int between(int first, int last) { return first + below(last - first + 1); }
  float uniform(float low, float high) { return low + (high - low) * static_cast<float>(bits()) * 0x1p-32F; }

  /// Bell-shaped within +-3 with variance 1, and on_grid().
  float normal() { return static_cast<float>(below(8193) + below(8193) + below(8193) - 3 * 4096) / 4096; }

  std::vector<float> normals(int count, float mean, float deviation) {
    std::vector<float> values(count);
    for (float& value : values) value = mean + deviation * normal();
    return values;
  }

  /// Of normal() values, but every 61st column is `outlier` times larger, as a few are in real activations.
  Matrix<float> matrix(int rows, int columns, float outlier = 1) {
    Matrix<float> matrix(rows, columns);
    for (float& value : matrix.values) value = normal();
    for (int row = 0; row < rows; ++row) {
      for (int column = 5; column < columns; column += 61) matrix[row][column] *= outlier;
    }
    return matrix;
  }

  std::vector<int> permutation(int count) {
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    for (int i = count - 1; i > 0; --i) std::swap(order[i], order[below(i + 1)]);
    return order;
  }

 private:
  std::uint64_t state_;
};

}  // namespace tandem::kernels::test
