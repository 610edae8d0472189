#include <doctest/doctest.h>

#include "tests/kernels/support/device.hpp"

namespace tandem::kernels::test {
namespace {

/// Fills two thirds of the places in a random order. The others hold poison.
void check_tail(int rows, int width, int columns, int places) {
  Random random(rows + width);
  std::vector<int> filled = random.permutation(places);
  filled.resize(ceil_div(2 * places, 3));
  const int count = static_cast<int>(filled.size());
  std::vector<int> tokens(places, kVacantToken);
  for (int i = 0; i < count; ++i) tokens[filled[i]] = i + 1;

  const Matrix<float> weights = random.matrix(count, width);
  const Matrix<float> x = random.matrix(rows, width);
  const Matrix<float> logits = random.matrix(rows, round_up(columns, 8));
  const HalfBuffer tail_rows(places, width);
  const Buffer<int> token_list(tokens);
  const Buffer<int> place_list(filled);
  const PlanesBuffer values(weights, 1);
  const HeadTail tail{tail_rows.view(), token_list.data(), places, width};
  backend().store_tail({tail, values.view(), place_list.data(), count});

  const HalfBuffer x_rows(x);
  const PlanesBuffer head(logits, 1);
  const Buffer<float> scratch(std::size_t{1} * rows * round_up(columns + places, 8));
  const Partials result = backend().append_tail({tail, x_rows.view(), rows, head.view(), columns, scratch.data()});
  const Matrix<float> out = read_partials(result, rows, columns + places);
  scratch.check_guards("scratch");

  Comparison products("products", {1e-3, 3e-3});
  for (int row = 0; row < rows; ++row) {
    expect_same_bits<float>("the head's logits", out.row(row).first(columns), logits.row(row).first(columns));
    for (int place = 0; place < places; ++place) {
      const int index = tokens[place] - 1;
      const double expected = index < 0 ? kVacantLogit : dot(x[row], weights[index], width);
      products.add(row, place, out[row][columns + place], expected, std::sqrt(width));
    }
  }
}

TEST_CASE("head tail: its logits follow the head's, and vacant places get the lowest") {
  Cases cases;
  for (const int rows : {1, 7, 8, 9, 32, 33, 64}) {
    cases.run(text(rows, " rows of 5120"), [&] { check_tail(rows, 5120, 4099, 41); });
    cases.run(text(rows, " rows of 264"), [&] { check_tail(rows, 264, 3, 2); });
  }
  cases.run("a full tail", [] { check_tail(2, 256, 49152, 2048); });
}

}  // namespace
}  // namespace tandem::kernels::test
