// The GPU's compact encodings give the bits of the expanded ones, which linear_test.cpp compares with FP64.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "common/quant/gpu_bytes.hpp"
#include "tests/kernels/support/device.hpp"
#include "tests/kernels/support/weights.hpp"

namespace tandem::kernels::test {
namespace {

/// Each form of the source, loaded.
class BothForms {
 public:
  explicit BothForms(WeightSource source) : expanded_(backend().load(source)) {
    source.compact = true;
    compact_ = backend().load(source);
  }

  void check_product(int rows) const {
    const HalfBuffer x(Random(rows).matrix(rows, compact_->columns));
    expect_same_bits<float>(text("T ", rows), multiply(*compact_, x, rows), multiply(*expanded_, x, rows));
  }

  void check_every_row() const { expect_same_bits<float>("rows", look_up(*compact_), look_up(*expanded_)); }

 private:
  static std::vector<float> multiply(const Weights& weights, const HalfBuffer& x, int rows) {
    const Buffer<float> scratch(product_floats(weights.rows, rows));
    const Linear op{&weights, x.view(), rows, scratch.data()};
    if (weights.role != WeightRole::kGated) return read_partials(backend().linear(op), rows, weights.rows).values;
    const HalfBuffer out(rows, weights.rows / 2);
    backend().gated_linear({op, out.view()});
    std::vector<float> values;
    for (const Half value : out.read("out").values) values.push_back(to_float(value));
    return values;
  }

  static std::vector<float> look_up(const Weights& table) {
    std::vector<int> tokens(table.rows + 2);
    std::iota(tokens.begin(), tokens.end(), -1);
    const int rows = static_cast<int>(tokens.size());
    const Buffer<int> input(tokens);
    const Buffer<float> scratch(tokens.size() * table.columns);
    std::vector<float> values =
        read_partials(backend().embed({&table, 0, input.data(), rows, scratch.data()}), rows, table.columns).values;
    for (float& value : values) value += 0.0F;  // The sign of a zero is lost in the first sum.
    return values;
  }

  std::unique_ptr<Weights> expanded_;
  std::unique_ptr<Weights> compact_;
};

void check_both_forms(Cases& cases, const WeightShape& shape, const std::vector<int>& row_counts) {
  cases.run(shape.describe(), [&] {
    const BothForms forms(random_weights(shape));
    for (const int rows : row_counts) forms.check_product(rows);
  });
}

TEST_CASE("compact: every type gives the expanded form's bits, streamed and through cuBLAS" *
          doctest::skip(!on_gpu())) {
  Cases cases;
  for (const BlockType type : kBlockTypes) {
    if (!has_compact_form(type)) continue;
    check_both_forms(cases, {{{type, 70}}, {{256, 512}, {1024, 768}}, WeightRole::kProjection, true},
                     {1, 9, 25, 64, 520});
    // The SMs hand sums to each other here, and some work on two bands.
    check_both_forms(cases, {{{type, 4500}, {type, 4500}}, {{0, 4352}}, WeightRole::kGated}, {5, 24, 40});
  }
}

TEST_CASE("compact: types mix with each other, and with those that have one form" * doctest::skip(!on_gpu())) {
  using enum BlockType;
  Cases cases;
  const std::vector<int> rows = {5, 20, 130, 520};
  check_both_forms(cases, {{{kIQ2_XS, 300}, {kIQ2_XXS, 300}}, {{0, 1024}}, WeightRole::kGated}, rows);
  check_both_forms(cases, {{{kIQ1_M, 64}, {kIQ4_XS, 64}}, {{0, 512}}, WeightRole::kGated}, rows);
  check_both_forms(cases, {{{kIQ3_S, 260}, {kQ2_K, 35}, {kQ4_K, 33}, {kIQ1_S, 64}, {kF32, 2}, {kQ3_K, 2}}, {{0, 768}}},
                   rows);
  check_both_forms(cases, {{{kPTQ1_0, 40}, {kQ1_0, 33}, {kPQ2_0, 8}}, {{128, 384}, {640, 128}}}, rows);
  check_both_forms(cases, {{{kQ2_0, 40}}, {{64, 192}, {320, 320}}}, rows);
}

TEST_CASE("compact: a table gives the same rows and logits" * doctest::skip(!on_gpu())) {
  Cases cases;
  for (const BlockType type : kBlockTypes) {
    if (!has_compact_form(type)) continue;
    const WeightShape shape{{{type, 301}}, {{0, 2048}}, WeightRole::kTable};
    cases.run(shape.describe(), [&] {
      const BothForms forms(random_weights(shape));
      forms.check_every_row();
      forms.check_product(5);
    });
  }
}

TEST_CASE("compact: a huge unit whose scales are all 0 does not overflow" * doctest::skip(!on_gpu())) {
  Cases().run("Q2_K", [] {
    constexpr BlockInfo kInfo = block_info(BlockType::kQ2_K);
    WeightSource source = random_weights({{{BlockType::kQ2_K, 1}}, {{0, 2 * kInfo.values}}, WeightRole::kTable});
    std::vector<std::byte> row(source.rows[0].data, source.rows[0].data + 2 * kInfo.bytes);
    std::fill_n(row.begin(), 16, std::byte{0});
    const Half units[] = {to_half(60000), to_half(-60000)};
    std::memcpy(&row[kInfo.bytes - sizeof(units)], units, sizeof(units));
    source.rows[0].data = row.data();
    BothForms(source).check_every_row();
  });
}

}  // namespace
}  // namespace tandem::kernels::test
