#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>

#include "kernels/cpu/ops.hpp"

namespace tandem::kernels::cpu {
namespace {

TANDEM_VECTORIZED void add_norm_row(const AddNorm& op, int row, SaturationCount& saturations) {
  const int width = op.norm.width;
  float* residual = op.residual + std::ptrdiff_t{row} * width;
  float values[kMaxNormWidth];
  read_columns(op.update, row, 0, width, values);
  if (op.accumulate) {
    for (int i = 0; i < width; ++i) values[i] += residual[i];
  }
  std::copy_n(values, width, residual);
  if (op.checksum != nullptr) {
    std::uint32_t sum = 0;
    for (int i = 0; i < width; ++i) sum += checksum_term(std::bit_cast<std::uint32_t>(values[i]), i);
    std::atomic_ref(*op.checksum) += sum;
  }
  normalize(values, width, op.norm.weight, op.norm.epsilon);
  narrow(values, width, op.out.row(row), saturations);
}

TANDEM_VECTORIZED void norm_row(const Norm& op, int row, SaturationCount& saturations) {
  float values[kMaxNormWidth];
  widen(op.x.row(row), op.norm.width, values);
  normalize(values, op.norm.width, op.norm.weight, op.norm.epsilon);
  narrow(values, op.norm.width, op.out.row(row), saturations);
}

}  // namespace

void add_norm(const AddNorm& op, Context& context) {
  context.pool.for_each_row(op.rows, [&](int row) { add_norm_row(op, row, context.saturations); });
}

void norm(const Norm& op, Context& context) {
  context.pool.for_each_row(op.rows, [&](int row) { norm_row(op, row, context.saturations); });
}

void copy_rows(const CopyRows& op) {
  for (int row = 0; row < op.rows; ++row) {
    const int from = op.from_rows != nullptr ? op.from_rows[row] : row;
    const int to = op.to_rows != nullptr ? op.to_rows[row] : row;
    if (from >= 0 && to >= 0) std::memmove(op.to.row(to), op.from.row(from), op.width * sizeof(Half));
  }
}

}  // namespace tandem::kernels::cpu
