#include "worker/model/matrix_share.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "common/quant/random_blocks.hpp"
#include "kernels/backend.hpp"
#include "tests/worker/small_config.hpp"
#include "worker/draft/draft_head.hpp"
#include "worker/model/shard.hpp"

namespace tandem::worker {
namespace {

constexpr int kRows = 8;
constexpr int kColumns = 1536;

struct RandomMatrix {
  explicit RandomMatrix(BlockType type)
      : blocks(random_blocks(type, std::size_t{kRows} * kColumns, [] { return 0.02F; })),
        stored{type, kRows, kColumns, blocks.data()} {}

  void use_writer() {
    stored.writer = [in_place = stored](int row, int first, int count, std::byte* out) {
      in_place.copy_blocks(row, first, count, out);
    };
    stored.data = nullptr;
  }

  std::vector<std::byte> blocks;
  StoredMatrix stored;
};

std::vector<float> logical_row(const StoredMatrix& stored, int row) {
  std::vector<float> values(stored.columns);
  stored.decode_row(row, values);
  stored.input.restore(values);
  return values;
}

/// Checks that two ranks' products add up to the whole one, and returns the columns that each holds.
int check_halves(const StoredMatrix& stored) {
  std::vector<float> x(kColumns);
  std::ranges::generate(x, [random = std::mt19937()]() mutable { return static_cast<float>(random() % 9) - 4; });
  const auto backend = kernels::make_cpu_backend(1);
  std::vector<float> sums(kRows);
  int columns = 0;
  for (const int first : {0, kColumns / 2}) {
    const auto weights = backend->load(share_of_columns(stored, integers_from(first, kColumns / 2)).source(nullptr));
    std::vector<Half> half(kColumns / 2);
    std::ranges::transform(std::span(x).subspan(first, half.size()), half.begin(), to_half);
    std::vector<float> scratch(kernels::product_floats(kRows, 1));
    const kernels::Partials y = backend->linear({weights.get(), {half.data(), kColumns / 2}, 1, scratch.data()});
    for (int row = 0; row < kRows; ++row) sums[row] += y.at(0, row);
    columns = weights->columns;
  }
  for (int row = 0; row < kRows; ++row) {
    const float whole = std::inner_product(x.begin(), x.end(), logical_row(stored, row).begin(), 0.0F);
    CHECK(sums[row] == doctest::Approx(whole).epsilon(1e-4));
  }
  return columns;
}

TEST_CASE("the ranks' shares of the columns add up to the whole product") {
  for (const bool written : {false, true}) {
    CAPTURE(written);
    RandomMatrix matrix(BlockType::kInt4Zero);
    if (written) matrix.use_writer();
    StoredMatrix& stored = matrix.stored;
    stored.row_scales = {1, 2, 3, 4, -1, -2, -3, -4};
    CHECK(check_halves(stored) == 768);
    CHECK(share_of_columns(stored, integers_from(768, 768)).outline().inputs.empty());

    for (int c = 0; c < kColumns; ++c) stored.input.factors.push_back(c % 3 == 0 ? -1.0F : 0.5F);
    stored.input.hadamard_size = 512;
    CHECK(check_halves(stored) == 1024);

    stored.input.hadamard_size = 1;
    stored.input.columns = integers_from(0, kColumns);
    std::ranges::shuffle(stored.input.columns, std::mt19937());
    CHECK(check_halves(stored) == kColumns);
  }
}

TEST_CASE("a drafter's matrix is a close 4-bit copy, or the matrix itself if that is as small") {
  RandomMatrix matrix(BlockType::kQ8_0);
  matrix.stored.row_scales.assign(kRows, 3);
  matrix.stored.input.hadamard_size = 256;
  const StoredMatrix draft = in_four_bits(matrix.stored);
  CHECK(draft.type == BlockType::kQ4_K);
  const std::vector<float> exact = logical_row(matrix.stored, 5);
  const std::vector<float> rounded = logical_row(draft, 5);
  double error = 0;
  for (int c = 0; c < kColumns; ++c) error += std::pow(exact[c] - rounded[c], 2) / kColumns;
  CHECK(std::sqrt(error) < 0.1 * 3 * 0.02);

  const RandomMatrix ternary(BlockType::kPQ2_0);
  CHECK(in_four_bits(ternary.stored).data == ternary.stored.data);
}

TEST_CASE("a chunk whose experts' outputs would overflow an offset is refused") {
  ShardShape shape(small_config(2, /*vocab_rows=*/512, /*max_positions=*/256), 0, 1, 512, 0, 1);
  shape.model.hidden_size = 2048;
  CHECK_NOTHROW(shape.check_chunk(1 << 18));
  shape.model.experts = {256, 8};
  CHECK_NOTHROW(shape.check_chunk(1 << 16));
  CHECK_THROWS_WITH(shape.check_chunk(1 << 17), doctest::Contains("--prefill-chunk"));
}

}  // namespace
}  // namespace tandem::worker
