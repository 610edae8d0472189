#include "kernels/cuda/head_tail.hpp"
#include "kernels/cuda/mma.cuh"
#include "kernels/cuda/norm.cuh"

namespace tandem::kernels::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;

__global__ void __launch_bounds__(kMaxRowThreads) store_tail_kernel(StoreTail op, unsigned long long* saturations) {
  if (thread_column() >= op.tail.width) return;
  *reinterpret_cast<uint4*>(op.tail.rows.row(op.places[blockIdx.x]) + thread_column()) =
      narrow(Columns::load(op.values, blockIdx.x, thread_column()), saturations);
}

/// A warp's columns of the tail while it multiplies, and then its sums.
union WarpMemory {
  NarrowRows<kTileRows, kSlabColumns> tail;
  alignas(16) float sums[kTileRows][kSlabRows];
};

__device__ __forceinline__ uint4 load_piece(const Half* row, int column, bool exists) {
  return exists ? __ldg(reinterpret_cast<const uint4*>(row + column)) : uint4{};
}

/// The logits of a tile of places. The rows of x are the slab (mma.cuh), so that the tail is read in whole lines, and
/// by many blocks. The warps share out the width.
template <typename Mma>
__device__ __forceinline__ void multiply_places(const AppendTail& op, int first_place, int first_row, int rows) {
  using Narrow = decltype(WarpMemory::tail);
  constexpr int kPassRows = kWarpSize / Narrow::kPieces;
  constexpr int kPasses = kTileRows / kPassRows;
  constexpr int kStep = kWarps * kSlabColumns;
  __shared__ WarpMemory memory[kWarps];
  WarpMemory& own = memory[warp_id()];
  const int place = first_place + lane_id() % kTileRows;
  const unsigned filled = __ballot_sync(kAllLanes, place < op.tail.places && op.tail.tokens[place] != kVacantToken);

  uint4 pieces[kPasses];
  const auto pass_row = [](int pass) { return pass * kPassRows + lane_id() / Narrow::kPieces; };
  const auto load_tail = [&](int first) {
    const int column = first + Narrow::column_at(lane_id() % Narrow::kPieces);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const bool exists = (filled >> pass_row(pass) & 1U) != 0 && column < op.tail.width;
      pieces[pass] = load_piece(op.tail.rows.row(first_place + pass_row(pass)), column, exists);
    }
  };
  Tile tile[1] = {};
  load_tail(warp_id() * kSlabColumns);
  for (int first = warp_id() * kSlabColumns; filled != 0 && first < op.tail.width; first += kStep) {
    uint4 x[kLaneUnits][kUnitPieces];
#pragma unroll
    for (int i = 0; i < kLaneUnits * kUnitPieces; ++i) {
      const int row = Mma::unit_row(i / kUnitPieces);
      const int column = first + Mma::unit_column(i / kUnitPieces) + i % kUnitPieces * kPieceColumns;
      x[i / kUnitPieces][i % kUnitPieces] =
          load_piece(op.x.row(first_row + row), column, row < rows && column < op.tail.width);
    }
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass)
      own.tail.pieces[pass_row(pass)][lane_id() % Narrow::kPieces] = pieces[pass];
    load_tail(first + kStep);
    __syncwarp();
    Mma::multiply(tile, own.tail, 0, [&](int unit, int piece) { return x[unit][piece]; });
    __syncwarp();
  }
#pragma unroll
  for (int i = 0; i < 2; ++i) tile[0].of[i].store(own.sums[Mma::narrow_row(i)] + Mma::first_row());
  __syncthreads();

  static_assert(kThreads == kTileRows * kSlabRows);
  const int row = threadIdx.x / kTileRows;
  if (row >= rows || place >= op.tail.places) return;
  float sum = 0;
#pragma unroll
  for (const WarpMemory& of_warp : memory) sum += of_warp.sums[place - first_place][row];
  op.out(first_row + row)[op.columns + place] = (filled >> lane_id() & 1U) != 0 ? sum : kVacantLogit;
}

/// The blocks along x share out the columns.
__device__ __forceinline__ void copy_logits(const AppendTail& op, int first_row, int rows) {
  constexpr int kInFlight = 8;
  for (int column = blockIdx.x * kThreads + threadIdx.x; column < op.columns; column += gridDim.x * kThreads) {
    for (int first = 0; first < rows; first += kInFlight) {
      float logits[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) logits[i] = op.logits.row(first_row + min(first + i, rows - 1))[column];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i < rows) op.out(first_row + first + i)[column] = logits[i];
      }
    }
  }
}

/// Blocks: x is a tile of places, y a slab of rows.
template <typename Mma>
__global__ void __launch_bounds__(kThreads, 2) append_tail_kernel(AppendTail op) {
  if constexpr (kCompiles<Mma>) {
    const int first_row = blockIdx.y * kSlabRows;
    const int rows = min(kSlabRows, op.rows - first_row);
    copy_logits(op, first_row, rows);
    multiply_places<Mma>(op, blockIdx.x * kTileRows, first_row, rows);
  }
}

}  // namespace

void store_tail(const Context& context, const StoreTail& op) {
  launch(context, store_tail_kernel, block_per_row(op.count, op.tail.width), op, context.saturations);
}

Partials append_tail(const Context& context, const AppendTail& op) {
  const dim3 blocks(ceil_div(op.tail.places, kTileRows), ceil_div(op.rows, kSlabRows));
  with_primitive(context.primitive,
                 [&]<typename Mma>(Mma) { launch(context, append_tail_kernel<Mma>, {blocks, kThreads}, op); });
  return {op.scratch, op.stride()};
}

}  // namespace tandem::kernels::cuda
