#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <random>

#include "tests/kernels/support/device.hpp"
#include "tests/kernels/support/weights.hpp"

namespace tandem::kernels::test {
namespace {

using enum BlockType;
using enum WeightRole;

/// A GPU rounds weights to FP16, which errs by up to about 1e-3 of the largest in their group.
Tolerance product_tolerance() { return on_gpu() ? Tolerance{1e-3, 5e-3} : Tolerance{2e-6, 2e-5}; }
Tolerance gated_tolerance() { return on_gpu() ? Tolerance{1e-3, 5e-3} : kHalfRounding; }

Matrix<float> random_activations(int rows, int columns) {
  Matrix<float> x = Random(columns).matrix(rows, columns, 12);
  for (int row = 3; row < rows; row += 16) x[row][row * 37 % columns] = 400;
  for (float& value : x.values) value = rounded_to_half(value);
  return x;
}

/// A matrix that is loaded, and whose source is gone.
class Product {
 public:
  explicit Product(const WeightShape& shape) : weights_(backend().load(random_weights(shape))) {}

  [[nodiscard]] Matrix<float> run(const Matrix<float>& x, std::span<std::byte> spare = {}, bool repeats = false) const {
    const int outputs = weights_->rows;
    const bool is_table = weights_->role == kTable;
    const HalfBuffer input(x);
    const Buffer<float> scratch(is_table ? std::size_t(x.rows) * product_stride(outputs)
                                         : product_floats(outputs, x.rows));
    const Linear op{weights_.get(), input.view(), x.rows, scratch.data(), nullptr, spare, repeats};
    Matrix<float> y = weights_->role == kGated ? run_gated(op) : run_plain(op);
    scratch.check_guards("scratch");
    return y;
  }

 private:
  static Matrix<float> run_plain(const Linear& op) {
    const Partials y = backend().linear(op);
    const int most_planes = op.weights->role == kTable ? 1 : kMaxPlanes;
    if (y.planes < 1 || y.planes > most_planes) report(text(y.planes, " planes"));
    if (y.stride != product_stride(op.weights->rows)) report(text("a stride of ", y.stride));
    return read_partials(y, op.rows, op.weights->rows);
  }

  static Matrix<float> run_gated(const Linear& op) {
    const HalfBuffer out(op.rows, op.weights->rows / 2);
    backend().gated_linear({op, out.view()});
    Matrix<float> y(op.rows, op.weights->rows / 2);
    std::ranges::transform(out.read("out").values, y.values.begin(), to_float);
    return y;
  }

  std::unique_ptr<Weights> weights_;
};

struct Expected {
  int row;
  int column;
  double value;
  double scale;
};

class Oracle {
 public:
  Oracle(const WeightShape& shape, const Matrix<float>& x)
      : source_(random_weights(shape)), x_(x), group_squares_(x.rows, x.columns / kGroup) {
    for (std::size_t i = 0; i < group_squares_.values.size(); ++i) {
      group_squares_.values[i] = sum_of_squares(&x.values[i * kGroup], kGroup);
    }
  }

  /// All of a small result. Of a large one: the columns at both ends, some in between, and many of the first row.
  [[nodiscard]] std::vector<Expected> sample() const {
    const int outputs = static_cast<int>(source_.rows.size()) / (source_.role == kGated ? 2 : 1);
    const int step = outputs <= 300 ? 1 : outputs / 24 | 1;
    std::vector<Expected> elements;
    for (int column = 0; column < outputs; ++column) {
      const bool whole = column % step == 0 || column < 4 || column >= outputs - 4;
      if (!whole && column % 13 != 0) continue;
      std::vector<Expected> part = product_column(column, whole ? x_.rows : 1);
      if (source_.role == kGated) apply_gate(part, product_column(outputs + column, whole ? x_.rows : 1));
      elements.insert(elements.end(), part.begin(), part.end());
    }
    return elements;
  }

 private:
  static constexpr int kGroup = 32;

  /// The scale is the size that a sum would have if each weight were the largest of its group.
  [[nodiscard]] std::vector<Expected> product_column(int column, int rows) const {
    const std::vector<float> weights = decode_row(source_, column);
    std::vector<float> largest_squares(group_squares_.columns);
    for (int k = 0; k < x_.columns; ++k) {
      largest_squares[k / kGroup] = std::max(largest_squares[k / kGroup], weights[k] * weights[k]);
    }
    std::vector<Expected> elements;
    for (int row = 0; row < rows; ++row) {
      elements.push_back({row, column, dot(x_[row], weights.data(), x_.columns),
                          std::sqrt(dot(group_squares_[row], largest_squares.data(), group_squares_.columns))});
    }
    return elements;
  }

  static void apply_gate(std::vector<Expected>& gates, const std::vector<Expected>& ups) {
    for (std::size_t i = 0; i < gates.size(); ++i) {
      Expected& gate = gates[i];
      const double value = silu(gate.value) * ups[i].value;
      const double slope = std::min(1.0, sigmoid(gate.value) * (2 + std::abs(gate.value)));  // Bounds silu's.
      gate.scale = std::max({slope * gate.scale * (std::abs(ups[i].value) + ups[i].scale / 100),
                             std::abs(silu(gate.value)) * ups[i].scale, std::abs(value), 1e-3});
      gate.value = std::clamp(value, -65504.0, 65504.0);
    }
  }

  WeightSource source_;
  const Matrix<float>& x_;
  Matrix<double> group_squares_;
};

void compare(const Matrix<float>& y, const std::vector<Expected>& expected, Tolerance tolerance) {
  Comparison comparison("y", tolerance);
  for (const auto [row, column, value, scale] : expected) {
    if (row < y.rows) comparison.add(row, column, y[row][column], value, scale);
  }
  const auto bad = std::ranges::find_if(y.values, [](float value) { return !std::isfinite(value); }) - y.values.begin();
  if (bad < std::ssize(y.values)) report(text("y[", bad / y.columns, ", ", bad % y.columns, "] is not finite"));
}

void check_product(Cases& cases, const WeightShape& shape, std::vector<int> row_counts = kEdgeRows) {
  if (on_gpu() && row_counts == kEdgeRows) row_counts.back() = 520;  // Every card gives that many to cuBLAS.
  if (shape.role == kTable) std::erase_if(row_counts, [](int rows) { return rows > kMaxRoundRows; });
  const Matrix<float> x = random_activations(row_counts.back(), input_width(shape));
  const std::vector<Expected> expected = Oracle(shape, x).sample();
  std::optional<Product> product;
  for (const int rows : row_counts) {
    cases.run(text(shape.describe(), ", T ", rows), [&] {
      if (!product) product.emplace(shape);
      compare(product->run(x.slice(0, rows)), expected, shape.role == kGated ? gated_tolerance() : product_tolerance());
    });
  }
}

/// The last rows are taken, so that each also changes its place in the tile. The first of all is NaN.
void check_same_bits(Cases& cases, const WeightShape& shape) {
  cases.run(shape.describe(), [&] {
    const Product product(shape);
    Matrix<float> x = random_activations(kMaxRoundRows, input_width(shape));
    std::fill_n(x[0], x.columns, NAN);
    const Matrix<float> all = product.run(x);
    if (!std::isnan(all[0][0])) report("a row of NaN gave a number");
    for (int rows = 1; rows < kMaxRoundRows; ++rows) {
      const int first = kMaxRoundRows - rows;
      const Matrix<float> y = product.run(x.slice(first, rows));
      expect_same_bits<float>(text("T ", rows, " against T 64"), y.values, all.slice(first, rows).values);
    }
  });
}

/// Of the 27B at two ranks, in the mix of types that its 4-bit files have.
std::vector<WeightShape> rank_shapes() {
  return {
      {{{kQ4_K, 8704}, {kQ4_K, 8704}}, {{0, 5120}}, kGated},
      {{{kQ6_K, 5120}}, {{8704, 8704}}},
      {{{kQ5_K, 5120}, {kQ4_K, 3072}, {kQ8_0, 24}, {kF32, 24}}, {{0, 5120}}},
      {{{kQ4_K, 6656}, {kQ6_K, 512}}, {{0, 5120}}},
      {{{kNVFP4, 8704}, {kNVFP4, 8704}}, {{0, 5120}}, kGated, true},
      {{{kIQ4_XS, 5120}}, {{8704, 8704}}},
      {{{kQ5_K, 5120}}, {{1024, 1024}, {3072, 1024}, {5120, 1024}}},
  };
}

/// Signs of several sizes, then a Hadamard transform.
InputMap rotation(int columns, int size) {
  InputMap map{.hadamard_size = size};
  for (Random random(size); std::ssize(map.factors) < columns;) {
    map.factors.push_back(random.uniform(0.5F, 2) * (random.below(2) == 0 ? 1.0F : -1.0F));
  }
  return map;
}

/// Spreads `inputs` values over `columns`.
InputMap shuffle(int columns, int inputs) {
  InputMap map{std::vector<int>(columns, -1)};
  std::iota(map.columns.begin(), map.columns.begin() + inputs, 0);
  std::ranges::shuffle(map.columns, std::mt19937(columns));
  return map;
}

TEST_CASE("linear: every block type") {
  Cases cases;
  for (const BlockType type : kBlockTypes) check_product(cases, {{{type, 96}}, {{0, 1024}}});
}

TEST_CASE("linear: ragged sizes") {
  Cases cases;
  check_product(cases, {{{kQ4_K, 1}}, {{0, 256}}});
  check_product(cases, {{{kQ6_K, 37}}, {{0, 768}}});
  check_product(cases, {{{kQ8_0, 130}}, {{0, 256}}});
  check_product(cases, {{{kBF16, 1003}}, {{0, 1280}}});
  check_product(cases, {{{kQ5_K, 33}}, {{0, 4352}}});
}

TEST_CASE("linear: stacked types and column runs") {
  Cases cases;
  check_product(cases, {{{kQ5_K, 128}, {kQ4_K, 64}, {kQ8_0, 2}, {kF32, 2}}, {{0, 512}}});
  check_product(cases, {{{kQ6_K, 35}, {kBF16, 3}, {kQ4_K, 33}, {kF16, 6}}, {{0, 512}}});
  check_product(cases, {{{kQ4_K, 64}, {kQ6_K, 40}}, {{256, 256}, {1024, 512}, {2048, 256}}});
  check_product(cases, {{{kQ8_0, 64}, {kBF16, 40}}, {{128, 128}, {640, 256}, {384, 128}}});
}

TEST_CASE("linear and gated_linear: rows with scales of their own") {
  Cases cases;
  check_product(cases, {{{kNVFP4, 37}, {kQ4_K, 33}, {kFP8, 70}}, {{256, 512}}, kProjection, true});
  check_product(cases, {{{kNVFP4, 36}, {kNVFP4, 36}}, {{0, 512}}, kGated, true});
  check_product(cases, {{{kInt4Zero, 64}, {kIQ4_NL, 40}}, {{96, 160}, {640, 352}}});
}

TEST_CASE("linear and gated_linear: mapped inputs") {
  Cases cases;
  const std::vector<int> rows = {1, 9, 64, 65, 200, 1100};
  const auto check = [&](WeightShape shape, const std::vector<InputMap>& inputs) {
    shape.inputs = inputs;
    check_product(cases, shape, rows);
    check_same_bits(cases, shape);
  };
  check({{{kPQ2_0, 64, 0}, {kBF16, 6}}, {{0, 2048}}}, {rotation(2048, 1024)});
  check({{{kPQ2_0, 8, 0}}, {{0, 4096}}}, {rotation(4096, 4096)});
  check({{{kTQ2_0, 32, 0}, {kTQ2_0, 32, 0}}, {{0, 512}}, kGated}, {rotation(512, 64)});
  check({{{kInt4, 33, 0}, {kInt4, 6, 1}, {kF16, 3}, {kInt5, 9, 0}}, {{0, 512}}}, {shuffle(512, 512), rotation(512, 1)});
  InputMap padded = rotation(768, 256);
  padded.columns = shuffle(768, 512).columns;
  check({{{kQ2_0, 40, 0}}, {{256, 768}}}, {padded});
}

TEST_CASE("linear: a table gives one plane") {
  Cases cases;
  for (const BlockType type : {kBF16, kQ4_K, kQ6_K}) check_product(cases, {{{type, 501}}, {{0, 2048}}, kTable});
}

TEST_CASE("gated_linear: every block type, and different ones for gate and up") {
  Cases cases;
  for (const BlockType type : kBlockTypes) check_product(cases, {{{type, 64}, {type, 64}}, {{0, 512}}, kGated});
  check_product(cases, {{{kQ4_K, 256}, {kQ6_K, 256}}, {{0, 256}}, kGated});
  check_product(cases, {{{kQ8_0, 64}, {kBF16, 64}}, {{256, 768}}, kGated});
}

TEST_CASE("gated_linear: ragged sizes") {
  Cases cases;
  check_product(cases, {{{kQ4_K, 40}, {kQ4_K, 40}}, {{0, 256}}, kGated});
  check_product(cases, {{{kQ5_K, 36}, {kQ8_0, 36}}, {{0, 768}}, kGated});
}

TEST_CASE("linear and gated_linear: sums that one SM hands to another" * doctest::skip(!on_gpu())) {
  Cases cases;
  for (const WeightShape& shape : {WeightShape{{{kQ4_K, 1004}, {kQ4_K, 1004}}, {{0, 4352}}, kGated},
                                   {{{kQ8_0, 17500}, {kQ8_0, 17500}}, {{0, 1280}}, kGated},
                                   {{{kQ6_K, 3001}}, {{0, 3328}}, kTable},
                                   {{{kQ5_K, 9000}, {kF32, 24}, {kQ4_K, 3000}}, {{0, 3328}}}}) {
    check_product(cases, shape, {1, 17, 40, 64, 70, 130, 380});
    check_same_bits(cases, shape);
  }
}

TEST_CASE("linear and gated_linear: any number of rows without cuBLAS" * doctest::skip(!on_gpu())) {
  const AvoidRoute avoid("cuBLAS");
  Cases cases;
  check_product(cases, {{{kQ4_K, 300}, {kQ6_K, 40}}, {{0, 1024}}}, {513, 1024, 1030, 1100});
  check_product(cases, {{{kQ4_K, 152}, {kQ4_K, 152}}, {{0, 1024}}, kGated}, {513, 1024, 1030, 1100});
}

TEST_CASE("linear: rows that come in parts have the same bits, whether or not the spare memory is enough" *
          doctest::skip(!on_gpu())) {
  Cases cases;
  const Product first({{{kQ4_K, 200}, {kQ6_K, 56}}, {{0, 512}}});
  const Product second({{{kQ5_K, 128}}, {{0, 512}}});
  const Matrix<float> x = random_activations(600, 512);
  const Matrix<float> first_alone = first.run(x);
  const Matrix<float> second_alone = second.run(x);
  constexpr std::size_t kNeeded = sizeof(Half) * 128 * 512;
  for (const std::size_t bytes : {kNeeded, kNeeded - 256}) {
    cases.run(text(bytes, " spare bytes"), [&] {
      const Buffer<std::byte> spare(bytes);
      for (const bool repeats : {false, true, true}) {
        expect_same_bits<float>("first", first.run(x, {}, repeats).values, first_alone.values);
        expect_same_bits<float>("second", second.run(x, {spare.data(), bytes}, repeats).values, second_alone.values);
      }
      if (is_poison(spare.read("spare").data(), bytes) != (bytes < kNeeded))
        report("the spare memory is used only if it fits");
    });
  }
}

TEST_CASE("linear and gated_linear: sums beyond FP16") {
  Cases cases;
  for (const int rows : {3, 70}) {
    Matrix<float> x = Random(rows).matrix(rows, 256);
    for (float& value : x.values) value = rounded_to_half(value * 16384);
    const WeightShape plain{{{kQ8_0, 64}}, {{0, 256}}};
    cases.run(text("kept in FP32, T ", rows),
              [&] { compare(Product(plain).run(x), Oracle(plain, x).sample(), product_tolerance()); });
    cases.run(text("saturated and counted, T ", rows), [&] {
      const WeightShape gated{{{kQ8_0, 64}, {kQ8_0, 64}}, {{0, 256}}, kGated};
      const Product product(gated);
      const Matrix<float> y = product.run(x);
      const auto clamped = std::ranges::count_if(y.values, [](float value) { return std::abs(value) == 65504; });
      if (clamped < 8 * rows) report(text("only ", clamped, " values are at the limit"));
      const ExpectSaturations saturations(static_cast<int>(clamped));
      std::vector<Expected> expected = Oracle(gated, x).sample();
      std::erase_if(expected, [](const Expected& element) { return std::abs(element.value) < 65504; });
      compare(product.run(x), expected, gated_tolerance());
    });
  }
}

TEST_CASE("linear and gated_linear: a row's bits do not depend on the other rows") {
  Cases cases;
  for (const BlockType type : kBlockTypes) check_same_bits(cases, {{{type, 70}}, {{0, 1280}}});
  check_same_bits(cases, {{{kQ6_K, 301}}, {{0, 512}}, kTable});
  check_same_bits(cases, {{{kQ4_K, 96}, {kQ4_K, 96}}, {{0, 1024}}, kGated});
  check_same_bits(cases, {{{kQ4_K, 96}, {kQ6_K, 96}}, {{0, 1024}}, kGated});
}

TEST_CASE("linear and gated_linear: bits do not depend on the threads" * doctest::skip(on_gpu())) {
  Cases cases;
  for (const WeightRole role : {kProjection, kGated}) {
    const WeightShape shape{{{kQ4_K, 256}, {kQ8_0, 256}}, {{0, 512}}, role};
    const auto run = [&](int threads) {
      const CpuThreads use(threads);
      return Product(shape).run(random_activations(200, 512)).values;
    };
    cases.run(shape.describe(), [&] { expect_same_bits<float>("y", run(5), run(1)); });
  }
}

TEST_CASE("embed: gives a table's rows, and zeros for other ranks' tokens") {
  Cases cases;
  for (const BlockType type : kBlockTypes) {
    for (const int rows : {4, 200}) {
      WeightShape shape{{{type, 75}}, {{0, 768}}, kTable};
      if (type == kPQ2_0) shape = {{{type, 75, 0}}, {{0, 768}}, kTable, true, {rotation(768, 256)}};
      cases.run(text(shape.describe(), ", T ", rows), [&] {
        constexpr int kFirstToken = 50;
        std::vector<int> tokens = {kFirstToken, kFirstToken - 1, kFirstToken + 74, kFirstToken + 75};
        for (Random random(1); std::ssize(tokens) < rows;) tokens.push_back(random.below(150));
        const WeightSource source = random_weights(shape);
        const std::unique_ptr<Weights> table = backend().load(source);
        const Buffer<int> input(tokens);
        const Buffer<float> scratch(std::size_t(rows) * 768);
        const Matrix<float> y =
            read_partials(backend().embed({table.get(), kFirstToken, input.data(), rows, scratch.data()}), rows, 768);
        scratch.check_guards("scratch");

        Comparison comparison("y", on_gpu() || shape.scaled ? product_tolerance() : kExact);
        for (int row = 0; row < rows; ++row) {
          const int index = tokens[row] - kFirstToken;
          const std::vector<float> expected =
              index >= 0 && index < table->rows ? decode_row(source, index) : std::vector<float>(768);
          for (int k = 0; k < 768; ++k) {
            const double group_size = std::sqrt(sum_of_squares(&expected[k / 32 * 32], 32) / 8);
            comparison.add(row, k, y[row][k], expected[k], group_size);
          }
        }
      });
    }
  }
}

TEST_SUITE("large") {
  TEST_CASE("linear and gated_linear: the 27B's shapes at two ranks") {
    Cases cases;
    for (const WeightShape& shape : rank_shapes())
      check_product(cases, shape, on_gpu() ? kEdgeRows : std::vector{1, 25});
    check_product(cases, {{{kQ6_K, 124160}}, {{0, 5120}}, kTable}, on_gpu() ? std::vector{1, 9, 64} : std::vector{2});
  }

  TEST_CASE("linear and gated_linear: the 27B's shapes at one rank" * doctest::skip(!on_gpu())) {
    Cases cases;
    const std::vector<int> rows = {1, 17, 64, 130};
    check_product(cases, {{{kQ4_K, 17408}, {kQ5_K, 17408}}, {{0, 5120}}, kGated}, rows);
    check_product(cases, {{{kQ4_K, 17408}, {kQ4_K, 17408}}, {{0, 5120}}, kGated}, rows);
    check_product(cases, {{{kQ4_K, 5120}}, {{0, 17408}}}, rows);
    check_product(cases, {{{kQ5_K, 10240}, {kQ4_K, 6144}, {kQ8_0, 96}}, {{0, 5120}}}, rows);
    check_product(cases, {{{kQ4_K, 13312}, {kQ6_K, 1024}}, {{0, 5120}}}, rows);
    check_product(cases, {{{kQ8_0, 5120}}, {{0, 6144}}}, rows);
  }

  TEST_CASE("linear and gated_linear: a row's bits at the 27B's shapes" * doctest::skip(!on_gpu())) {
    Cases cases;
    for (const WeightShape& shape : rank_shapes()) check_same_bits(cases, shape);
  }
}

}  // namespace
}  // namespace tandem::kernels::test
