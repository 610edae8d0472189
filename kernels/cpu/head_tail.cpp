#include <algorithm>

#include "kernels/cpu/ops.hpp"

namespace tandem::kernels::cpu {
namespace {

TANDEM_VECTORIZED void multiply_place(const AppendTail& op, int place, const float* x) {
  const int width = op.tail.width;
  float weights[kMaxNormWidth];
  widen(op.tail.rows.row(place), width, weights);
  for (int row = 0; row < op.rows; ++row, x += width) {
    Vector sums{};
    for (int i = 0; i < width; i += kLanes) sums += vector_at(x + i) * vector_at(weights + i);
    op.out(row)[op.columns + place] = sum_lanes(sums);
  }
}

}  // namespace

void store_tail(const StoreTail& op, Context& context) {
  context.pool.for_each_row(op.count, [&](int row) {
    float values[kMaxNormWidth];
    read_columns(op.values, row, 0, op.tail.width, values);
    narrow(values, op.tail.width, op.tail.rows.row(op.places[row]), context.saturations);
  });
}

Partials append_tail(const AppendTail& op, Context& context) {
  const int width = op.tail.width;
  auto* x = context.shared.take<float>(std::size_t{1} * op.rows * width);
  for (int row = 0; row < op.rows; ++row) {
    widen(op.x.row(row), width, x + std::ptrdiff_t{row} * width);
    std::fill_n(std::copy_n(op.logits.row(row), op.columns, op.out(row)), op.tail.places, kVacantLogit);
  }
  context.pool.for_each_row(op.tail.places, [&](int place) {
    if (op.tail.tokens[place] != kVacantToken) multiply_place(op, place, x);
  });
  return {op.scratch, op.stride()};
}

}  // namespace tandem::kernels::cpu
