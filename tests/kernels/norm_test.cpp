#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "tests/kernels/support/device.hpp"

namespace tandem::kernels::test {
namespace {

constexpr int kWidths[] = {8, 256, 1032, 5120, kMaxNormWidth};

std::vector<float> random_weight(int width) { return Random(width).normals(width, 0.2F, 0.5F); }

/// Has outliers whose squares exceed FP16, a row that is so small that epsilon matters, and a row of zeros.
Matrix<float> random_rows(int rows, int width, int seed) {
  Matrix<float> x = Random(seed).matrix(rows, width, 128);
  for (int i = 0; i < width; ++i) {
    if (rows > 1) x[1][i] = on_grid(x[1][i] / 8192);
    if (rows > 2) x[2][i] = 0;
  }
  return x;
}

void expect_normalized(const Matrix<Half>& out, const Matrix<float>& x, const std::vector<float>& weight) {
  Comparison comparison("out", kHalfRounding);
  for (int row = 0; row < x.rows; ++row) {
    const double rms = std::sqrt(sum_of_squares(x[row], x.columns) / x.columns + kEpsilon);
    for (int i = 0; i < x.columns; ++i) {
      const double expected = std::clamp(x[row][i] / rms * (1.0 + weight[i]), -65504.0, 65504.0);
      comparison.add(row, i, to_float(out[row][i]), expected, std::abs(expected) + 1e-4);
    }
  }
}

struct Normalized {
  std::vector<float> residual;
  Matrix<Half> out;
  std::uint32_t checksum = 0;
};

/// A null `residual` is poison, which the update replaces.
Normalized run_add_norm(const Matrix<float>& update, int planes, const Matrix<float>* residual,
                        const std::vector<float>& weight) {
  const PlanesBuffer input(update, planes);
  const auto sums = residual != nullptr ? Buffer<float>(residual->values) : Buffer<float>(update.values.size());
  const Buffer<float> weights(weight);
  const HalfBuffer out(update.rows, update.columns);
  const Buffer<std::uint32_t> checksum(std::vector<std::uint32_t>(1));
  backend().add_norm({input.view(),
                      sums.data(),
                      residual != nullptr,
                      {weights.data(), update.columns, kEpsilon},
                      update.rows,
                      out.view(),
                      checksum.data()});
  return {sums.read("residual"), out.read("out"), checksum.read("checksum").front()};
}

Matrix<Half> run_norm(const Matrix<float>& x, const std::vector<float>& weight, bool in_place) {
  const HalfBuffer input(x);
  const HalfBuffer separate(x.rows, x.columns);
  const HalfBuffer& out = in_place ? input : separate;
  const Buffer<float> weights(weight);
  backend().norm({input.view(), {weights.data(), x.columns, kEpsilon}, x.rows, out.view()});
  return out.read("out");
}

void check_add_norm(int rows, int width, int planes, bool accumulate) {
  const Matrix<float> update = random_rows(rows, width, 1);
  const Matrix<float> residual = random_rows(rows, width, 2);
  const std::vector<float> weight = random_weight(width);
  const Normalized result = run_add_norm(update, planes, accumulate ? &residual : nullptr, weight);
  Matrix<float> sums = update;
  Comparison comparison("residual", kExact);
  std::uint32_t checksum = 0;
  for (int i = 0; i < rows * width; ++i) {
    checksum += checksum_term(std::bit_cast<std::uint32_t>(result.residual[i]), i % width);
    if (accumulate) sums.values[i] += residual.values[i];
    comparison.add(i / width, i % width, result.residual[i], sums.values[i]);
  }
  if (result.checksum != checksum) report("the checksum is not that of the residual");
  expect_normalized(result.out, sums, weight);
}

TEST_CASE("add_norm: matches the oracle") {
  Cases cases;
  for (const int width : kWidths) {
    for (const auto& [rows, planes] : {std::pair{1, 1}, {1, kMaxPlanes}, {9, 5}, {64, 2}, {65, 3}, {200, 1}}) {
      for (const bool accumulate : {true, false}) {
        cases.run(text("T ", rows, ", width ", width, ", ", planes, " planes, accumulate ", accumulate),
                  [&] { check_add_norm(rows, width, planes, accumulate); });
      }
    }
  }
}

TEST_CASE("norm: matches the oracle") {
  Cases cases;
  for (const int width : kWidths) {
    for (const int rows : {1, 9, 65}) {
      for (const bool in_place : {false, true}) {
        cases.run(text("T ", rows, ", width ", width, ", in place ", in_place), [&] {
          Matrix<float> x = random_rows(rows, width, 1);
          for (float& value : x.values) value = rounded_to_half(value);
          const std::vector<float> weight = random_weight(width);
          expect_normalized(run_norm(x, weight, in_place), x, weight);
        });
      }
    }
  }
}

TEST_CASE("add_norm and norm: saturate and count, and leave NaN in its row") {
  Cases cases;
  for (const bool adds : {true, false}) {
    cases.run(adds ? "add_norm" : "norm", [&] {
      Matrix<float> x(3, 256, 2);
      x[1][7] = -2;
      x[2][100] = NAN;
      std::vector<float> weight = random_weight(256);
      weight[6] = weight[7] = weight[201] = 1e5F;
      const ExpectSaturations saturations(6);
      const Matrix<Half> out = adds ? run_add_norm(x, 1, nullptr, weight).out : run_norm(x, weight, false);
      expect_normalized(out, x.slice(0, 2), weight);
      if (!std::ranges::all_of(out.row(2), [](Half value) { return std::isnan(to_float(value)); })) {
        report("NaN became a number");
      }
    });
  }
}

TEST_CASE("add_norm: a row's bits do not depend on the other rows") {
  Cases cases;
  for (const int width : {256, 5120}) {
    cases.run(text("width ", width), [&] {
      const Matrix<float> update = random_rows(kMaxRoundRows, width, 1);
      const Matrix<float> residual = random_rows(kMaxRoundRows, width, 2);
      const std::vector<float> weight = random_weight(width);
      const Matrix<Half> all = run_add_norm(update, 2, &residual, weight).out;
      for (int rows = 1; rows < kMaxRoundRows; ++rows) {
        const int first = kMaxRoundRows - rows;
        const Matrix<float> part = residual.slice(first, rows);
        expect_same_bits<Half>(text("T ", rows, " against T 64"),
                               run_add_norm(update.slice(first, rows), 2, &part, weight).out.values,
                               all.slice(first, rows).values);
      }
    });
  }
}

void check_copy_rows(int width, const std::vector<int>& from_rows, const std::vector<int>& to_rows) {
  constexpr int kCopies = 4;
  const HalfBuffer from(Random(1).matrix(6, width));
  const HalfBuffer to(6, width + 16);
  const Buffer<int> from_list(from_rows);
  const Buffer<int> to_list(to_rows);
  const Matrix<Half> source = from.read("from");
  Matrix<Half> expected = to.read("to");
  for (int i = 0; i < kCopies; ++i) {
    const int from_row = from_rows.empty() ? i : from_rows[i];
    const int to_row = to_rows.empty() ? i : to_rows[i];
    if (from_row >= 0 && to_row >= 0) std::ranges::copy(source.row(from_row), expected[to_row] + 8);
  }
  backend().copy_rows({from.view(), from_rows.empty() ? nullptr : from_list.data(), to.view().from_column(8),
                       to_rows.empty() ? nullptr : to_list.data(), kCopies, width});
  expect_same_bits<Half>("to", to.read("to").values, expected.values);
}

TEST_CASE("copy_rows: gathers, scatters and skips") {
  Cases cases;
  for (const int width : kWidths) {
    cases.run(text("no lists, width ", width), [&] { check_copy_rows(width, {}, {}); });
    cases.run(text("gather, width ", width), [&] { check_copy_rows(width, {5, -1, 0, 5}, {}); });
    cases.run(text("scatter, width ", width), [&] { check_copy_rows(width, {}, {4, 0, -1, 5}); });
    cases.run(text("both, width ", width), [&] { check_copy_rows(width, {3, -1, 2, 4}, {1, 2, -1, 0}); });
  }
}

}  // namespace
}  // namespace tandem::kernels::test
