// The row-wise kernels give a block one row, and each thread 8 of its columns.
#pragma once

#include "kernels/cuda/device_math.cuh"
#include "kernels/norm.hpp"

namespace tandem::kernels::cuda {

inline constexpr int kThreadColumns = 8;
inline constexpr int kMaxRowThreads = kMaxNormWidth / kThreadColumns;
using Columns = Floats<kThreadColumns>;

inline Grid block_per_row(int rows, int width) { return {dim3(rows), round_up(width / kThreadColumns, kWarpSize)}; }

__device__ __forceinline__ int thread_column() { return static_cast<int>(threadIdx.x) * kThreadColumns; }

/// Writes N(x) to `out`, with the kernel's first block_reduce() of floats. `load_x` is called only by threads that have
/// columns.
template <typename LoadX>
__device__ __forceinline__ void normalize_row(const NormWeights& norm, Half* out, unsigned long long* saturations,
                                              LoadX load_x) {
  const bool has_columns = thread_column() < norm.width;
  const Columns weight = has_columns ? Columns::load(norm.weight + thread_column()) : Columns{};
  Columns x = has_columns ? load_x() : Columns{};
  const float sum_of_squares = block_reduce(x.sum_of_squares(), Sum{}, 0.0F, /*is_first=*/true);
  x *= rsqrtf(fmaf(sum_of_squares, __fdividef(1, static_cast<float>(norm.width)), norm.epsilon));
#pragma unroll
  for (int i = 0; i < kThreadColumns; ++i) x[i] = fmaf(x[i], weight[i], x[i]);
  if (has_columns) *reinterpret_cast<uint4*>(out + thread_column()) = narrow(x, saturations);
}

/// AddNorm for one row, with the update that `load_update` gives.
template <typename LoadUpdate>
__device__ __forceinline__ void add_and_normalize_row(const AddNorm& op, int row, unsigned long long* saturations,
                                                      LoadUpdate load_update) {
  std::uint32_t checksum = 0;
  normalize_row(op.norm, op.out.row(row), saturations, [&] {
    float* residual = op.residual + std::ptrdiff_t{row} * op.norm.width + thread_column();
    Columns x = op.accumulate ? Columns::load(residual) : Columns{};
    x += load_update();
    x.store(residual);
    if (op.checksum != nullptr) {
#pragma unroll
      for (int i = 0; i < kThreadColumns; ++i) checksum += checksum_term(__float_as_uint(x[i]), thread_column() + i);
    }
    return x;
  });
  if (op.checksum == nullptr) return;
  checksum = warp_reduce(checksum, Sum{});
  if (lane_id() == 0) atomicAdd(op.checksum, checksum);
}

}  // namespace tandem::kernels::cuda
