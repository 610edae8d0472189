// Each op alone, between guards. tests/e2e/test_tower.py checks the whole tower against transformers.
#include "kernels/vision.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "tests/kernels/support/device.hpp"

namespace tandem::kernels::test {
namespace {

/// The patches of a grid in the order of the ops, as {y, x}.
std::vector<std::pair<int, int>> patch_order(int rows, int columns) {
  std::vector<std::pair<int, int>> order;
  for (int y = 0; y < rows; y += 2) {
    for (int x = 0; x < columns; x += 2) order.insert(order.end(), {{y, x}, {y, x + 1}, {y + 1, x}, {y + 1, x + 1}});
  }
  return order;
}

template <typename Expected>
void expect_rows(const HalfBuffer& out, const Expected& expected) {
  const Matrix<Half> actual = out.read("out");
  Comparison comparison("out", kHalfRounding);
  for (int row = 0; row < actual.rows; ++row) {
    for (int i = 0; i < actual.columns; ++i) {
      const double value = expected(row, i);
      comparison.add(row, i, to_float(actual[row][i]), value, std::abs(value) + 1e-2);
    }
  }
}

/// A head of `x + bias` for each patch, after RoPE unless `order` is empty.
Matrix<double> head_of(const Matrix<float>& x, const std::vector<float>& bias, int head, int dims,
                       const std::vector<std::pair<int, int>>& order) {
  Matrix<double> out(x.rows, dims);
  for (int row = 0; row < x.rows; ++row) {
    for (int i = 0; i < dims; ++i) out[row][i] = double{x[row][head * dims + i]} + bias[head * dims + i];
    for (int i = 0; !order.empty() && i < dims / 2; ++i) {
      const int position = i < dims / 4 ? order[row].first : order[row].second;
      const double angle = position * std::pow(10000.0, -4.0 * (i % (dims / 4)) / dims);
      const double a = out[row][i];
      const double b = out[row][i + dims / 2];
      out[row][i] = a * std::cos(angle) - b * std::sin(angle);
      out[row][i + dims / 2] = b * std::cos(angle) + a * std::sin(angle);
    }
  }
  return out;
}

void check_attention(int grid_rows, int grid_columns, int dims, int run_length) {
  constexpr int kHeads = 2;
  const int patches = grid_rows * grid_columns;
  const int width = kHeads * dims;
  Random random(patches);
  const Matrix<float> queries = random.matrix(patches, width);
  const Matrix<float> stored = random.matrix(patches, 2 * width, 4);
  const std::vector<float> bias = random.normals(2 * width, 0, 0.5F);
  const Buffer<float> queries_in(queries.values);
  const Buffer<float> stored_in(stored.values);
  const Buffer<float> bias_in(bias);
  const Buffer<Half> spans(patch_memory_values(kHeads, patches));
  const PatchMemory memory{spans.data(), kHeads, dims};
  const HalfBuffer out(patches, width);

  const auto ops = backend().make_vision_ops();
  const auto run_at = [&](int first) {
    return PatchRun{grid_rows, grid_columns, first, std::min(run_length, patches - first)};
  };
  for (int first = 0; first < patches; first += run_length) {
    ops->store_patches({{stored_in.data() + first * 2 * width, bias_in.data(), 2 * width}, run_at(first), memory});
  }
  for (int first = 0; first < patches; first += run_length) {
    ops->attend({{queries_in.data() + first * width, bias_in.data(), width},
                 run_at(first),
                 memory,
                 out.view().from_row(first)});
  }
  const Matrix<Half> actual = out.read("out");
  spans.check_guards("spans");

  const auto order = patch_order(grid_rows, grid_columns);
  Comparison comparison("out", {1e-3, 1e-2});
  for (int head = 0; head < kHeads; ++head) {
    const Matrix<double> q = head_of(queries, bias, head, dims, order);
    const Matrix<double> k = head_of(stored, bias, head, dims, order);
    const Matrix<double> v = head_of(stored, bias, kHeads + head, dims, {});
    for (int row = 0; row < patches; ++row) {
      std::vector<double> sums(dims);
      double total = 0;
      for (int key = 0; key < patches; ++key) {
        const double weight = std::exp(dot(q[row], k[key], dims) / std::sqrt(dims));
        total += weight;
        for (int i = 0; i < dims; ++i) sums[i] += weight * v[key][i];
      }
      for (int i = 0; i < dims; ++i) {
        comparison.add(row, head * dims + i, to_float(actual[row][head * dims + i]), sums[i] / total, 2);
      }
    }
  }
}

TEST_CASE("vision: patches attend to the whole picture, however it is cut into runs") {
  Cases cases;
  for (const int dims : {64, 72}) {
    for (const int columns : {2, 16, 18, 32, 34, 66, 150}) {
      for (const int run_length : {kSpanPatches, 3 * kSpanPatches}) {
        cases.run(text("heads of ", dims, ", ", columns, " columns, runs of ", run_length),
                  [&] { check_attention(2, columns, dims, run_length); });
      }
    }
    cases.run(text("heads of ", dims, ", tall"), [&] { check_attention(26, 6, dims, 2 * kSpanPatches); });
  }
}

TEST_CASE("vision: patches take their pixels and their place in the position table") {
  constexpr int kSide = 5;
  constexpr int kWidth = 16;
  const PatchRun run{.grid_rows = 14, .grid_columns = 6, .first = kSpanPatches, .count = 20};
  const auto order = patch_order(run.grid_rows, run.grid_columns);
  const auto ops = backend().make_vision_ops();
  Cases cases;
  for (const int frames : {1, 2}) {
    cases.run(text(frames, " frames"), [&] {
      Random random(frames);
      Matrix<std::uint8_t> rgb(frames * run.grid_rows * 16, run.grid_columns * 16 * 3);
      for (std::uint8_t& value : rgb.values) value = random.below(256);
      const Buffer<std::uint8_t> input(rgb.values);
      const HalfBuffer out(run.count, kPatchValues);
      ops->cut_patches({input.data(), frames, run, out.view()});
      expect_rows(out, [&](int row, int i) {
        const auto [y, x] = order[run.first + row];
        const int frame = std::min(i / 256 % 2, frames - 1);
        const int channel = i / 512;
        return rgb[(frame * run.grid_rows + y) * 16 + i / 16 % 16][(x * 16 + i % 16) * 3 + channel] / 127.5 - 1;
      });
    });
  }
  cases.run("a table that is linear in y, x and the column", [&] {
    std::vector<float> table(kSide * kSide * kWidth);
    std::iota(table.begin(), table.end(), 0.0F);
    const Buffer<float> input(table);
    const Buffer<float> sums(std::vector<float>(run.count * kWidth, 1));
    ops->add_positions({input.data(), kSide, kWidth, run, sums.data()});
    const std::vector<float> actual = sums.read("x");
    Comparison comparison("x", {1e-4, 1e-4});
    for (int i = 0; i < run.count * kWidth; ++i) {
      const auto [y, x] = order[run.first + i / kWidth];
      const double entry = (kSide - 1.0) * (1.0 * kSide * y / (run.grid_rows - 1) + 1.0 * x / (run.grid_columns - 1));
      comparison.add(i / kWidth, i % kWidth, actual[i], 1 + entry * kWidth + i % kWidth);
    }
  });
}

TEST_CASE("vision: row-wise ops") {
  constexpr int kRows = 13;
  const auto ops = backend().make_vision_ops();
  Cases cases;
  for (const int width : {8, 144, 1152}) {
    Random random(width);
    const Matrix<float> x = random.matrix(kRows, width, 16);
    const std::vector<float> weight = random.normals(width, 1, 0.5F);
    const std::vector<float> bias = random.normals(width, 1, 1);
    const Buffer<float> input(x.values);
    const Buffer<float> weight_in(weight);
    const Buffer<float> bias_in(bias);
    const HalfBuffer out(kRows, width);
    for (const GeluForm form : {GeluForm::kTanh, GeluForm::kErf}) {
      cases.run(text("GELU ", static_cast<int>(form), " of ", width), [&] {
        ops->gelu({{input.data(), bias_in.data(), width}, form, kRows, out.view()});
        expect_rows(out, [&](int row, int i) {
          const double v = x[row][i] + bias[i];
          const double tanh = std::tanh(std::sqrt(2 / M_PI) * (v + 0.044715 * v * v * v));
          return v / 2 * (1 + (form == GeluForm::kErf ? std::erf(v / std::sqrt(2.0)) : tanh));
        });
      });
    }
    cases.run(text("bias and layer norm of ", width), [&] {
      ops->add_bias({input.data(), bias_in.data(), width, kRows});
      ops->layer_norm({input.data(), weight_in.data(), bias_in.data(), width, kEpsilon, kRows, out.view()});
      Matrix<double> normed(kRows, width);
      for (int row = 0; row < kRows; ++row) {
        for (int i = 0; i < width; ++i) normed[row][i] = x[row][i] + bias[i];
        const double mean = std::accumulate(normed[row], normed[row + 1], 0.0) / width;
        for (int i = 0; i < width; ++i) normed[row][i] -= mean;
        const double deviation = std::sqrt(sum_of_squares(normed[row], width) / width + kEpsilon);
        for (int i = 0; i < width; ++i) normed[row][i] /= deviation;
      }
      expect_rows(out, [&](int row, int i) { return normed[row][i] * weight[i] + bias[i]; });
      input.check_guards("x");
    });
    cases.run(text("product of ", width), [&] {
      constexpr int kOutputs = 40;
      Matrix<float> left = x;
      Matrix<float> right = random.matrix(kOutputs, width);
      for (float& value : left.values) value = rounded_to_half(value);
      std::vector<Half> matrix;
      for (float& value : right.values) value = to_float(matrix.emplace_back(to_half(value)));
      const HalfBuffer left_in(left);
      const Buffer<Half> right_in(matrix);
      const Buffer<float> product(kRows * kOutputs);
      ops->multiply({right_in.data(), kOutputs, width, left_in.view(), kRows, product.data()});
      const std::vector<float> actual = product.read("product");
      Comparison comparison("product", {2e-5, 1e-4});
      for (int i = 0; i < kRows * kOutputs; ++i) {
        comparison.add(i / kOutputs, i % kOutputs, actual[i], dot(left[i / kOutputs], right[i % kOutputs], width),
                       2 * std::sqrt(width));
      }
    });
  }
}

}  // namespace
}  // namespace tandem::kernels::test
