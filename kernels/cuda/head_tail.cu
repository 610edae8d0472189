#include "kernels/cuda/head_tail.hpp"
#include "kernels/cuda/norm.cuh"

namespace tandem::kernels::cuda {
namespace {

constexpr int kBlockPlaces = 4;  ///< A warp has one place.
constexpr int kBlockThreads = kBlockPlaces * kWarpSize;
constexpr int kBlockRows = 8;
constexpr int kLoadsInFlight = 4;
constexpr int kWarpColumns = kWarpSize * kThreadColumns;

__global__ void __launch_bounds__(kMaxRowThreads) store_tail_kernel(StoreTail op, unsigned long long* saturations) {
  if (thread_column() >= op.tail.width) return;
  *reinterpret_cast<uint4*>(op.tail.rows.row(op.places[blockIdx.x]) + thread_column()) =
      narrow(Columns::load(op.values, blockIdx.x, thread_column()), saturations);
}

/// Adds this lane's part of the products of `weights` with up to kBlockRows rows of x.
__device__ __forceinline__ void multiply(const Half* weights, HalfRows x, int rows, int width, float* sums) {
  for (int first = lane_id() * kThreadColumns; first < width; first += kLoadsInFlight * kWarpColumns) {
    uint4 loaded[kLoadsInFlight] = {};
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int column = first + i * kWarpColumns;
      if (column < width) loaded[i] = load_streaming(reinterpret_cast<const uint4*>(weights + column));
    }
#pragma unroll
    for (int row = 0; row < kBlockRows; ++row) {
      if (row == rows) break;
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        // Past the end the weights are zero, so any column of x will do.
        const int column = min(first + i * kWarpColumns, width - kThreadColumns);
        const Columns a = widen(loaded[i]);
        const Columns b = widen(__ldg(reinterpret_cast<const uint4*>(x.row(row) + column)));
#pragma unroll
        for (int j = 0; j < kThreadColumns; ++j) sums[row] = fmaf(a[j], b[j], sums[row]);
      }
    }
  }
}

/// Blocks: x is a group of places, y a group of rows. The blocks of a group of rows share the copying of its logits.
__global__ void __launch_bounds__(kBlockThreads) append_tail_kernel(AppendTail op) {
  const int first_row = blockIdx.y * kBlockRows;
  const int rows = min(kBlockRows, op.rows - first_row);
  for (int column = blockIdx.x * kBlockThreads + threadIdx.x; column < op.columns;
       column += gridDim.x * kBlockThreads) {
    for (int row = first_row; row < first_row + rows; ++row) op.out(row)[column] = __ldg(op.logits.row(row) + column);
  }

  const int place = blockIdx.x * kBlockPlaces + warp_id();
  if (place >= op.tail.places) return;
  const bool is_vacant = op.tail.tokens[place] == kVacantToken;
  float sums[kBlockRows] = {};
  const HalfRows x{op.x.row(first_row), op.x.stride};
  if (!is_vacant) multiply(op.tail.rows.row(place), x, rows, op.tail.width, sums);
#pragma unroll
  for (int row = 0; row < kBlockRows; ++row) {
    if (row == rows) break;
    const float logit = is_vacant ? kVacantLogit : warp_reduce(sums[row], Sum{});
    if (lane_id() == 0) op.out(first_row + row)[op.columns + place] = logit;
  }
}

}  // namespace

void store_tail(const Context& context, const StoreTail& op) {
  launch(context, store_tail_kernel, block_per_row(op.count, op.tail.width), op, context.saturations);
}

Partials append_tail(const Context& context, const AppendTail& op) {
  const dim3 blocks(ceil_div(op.tail.places, kBlockPlaces), ceil_div(op.rows, kBlockRows));
  launch(context, append_tail_kernel, {blocks, kBlockThreads}, op);
  return {op.scratch, op.stride()};
}

}  // namespace tandem::kernels::cuda
