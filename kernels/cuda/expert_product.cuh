// What the two kernels for products with experts share. The experts of a layer may differ in type, as the shared one
// usually does, so each kernel has every decoder, and one launch serves the whole layer.
#pragma once

#include <tuple>
#include <type_traits>
#include <utility>

#include "kernels/cuda/encoding_choice.cuh"
#include "kernels/cuda/experts.hpp"

namespace tandem::kernels::cuda {

inline constexpr int kExpertWarps = 8;
inline constexpr int kExpertThreads = kExpertWarps * kWarpSize;
inline constexpr int kStepSlabs = kColumnMultiple / kSlabColumns;

/// ExpertMatrix::encoding is a place in this list. A warp tries them in order, so the common ones come first.
using ExpertEncodings =
    std::tuple<AffineEncoding<4>, AffineEncoding<5>, EightBitEncoding, SixBitEncoding, TableEncoding,
               GroupedEncoding<IntegerLevels<4>>, GroupedEncoding<IntegerLevels<5>>, GroupedEncoding<IntegerLevels<6>>,
               GroupedEncoding<IntegerLevels<2>>, Fp4Encoding, Fp8Encoding, HalfEncoding>;

/// Loads the step at `records`, and calls `use(slab, decode)` for each of its slabs; `decode` is as Mma::multiply()
/// takes it.
template <typename Mma, int kPlace = 0, typename Use>
__device__ __forceinline__ void with_step(const ExpertMatrix& matrix, const std::byte* records, Use use) {
  if constexpr (kPlace + 1 < std::tuple_size_v<ExpertEncodings>) {
    if (matrix.encoding != kPlace) return with_step<Mma, kPlace + 1>(matrix, records, use);
  }
  using Encoding = std::tuple_element_t<kPlace, ExpertEncodings>;
#pragma unroll
  for (int first = 0; first < kStepSlabs; first += Encoding::kSlabs) {
    const std::byte* record = records + first * matrix.step_bytes / kStepSlabs;
    Encoding weights;
    weights.template load<Mma>(*reinterpret_cast<const typename Encoding::Record*>(record), matrix.alphabet);
#pragma unroll
    for (int slab = 0; slab < Encoding::kSlabs; ++slab) {
      use(first + slab,
          [&](int unit, int piece) { return weights.decode(slab * kLaneUnits + unit, piece, matrix.alphabet); });
    }
  }
}

/// Of the 32 rows from `first_row` on.
__device__ __forceinline__ const std::byte* step_at(const ExpertProduct& product, const ExpertMatrix& matrix,
                                                    int first_row, int step) {
  return matrix.records + (first_row / kSlabRows * product.steps + step) * matrix.step_bytes;
}

/// A warp asks L2 for some bytes, and does not wait.
__device__ __forceinline__ void prefetch(const void* first, int bytes) {
  constexpr int kFetchBytes = 64;
#pragma unroll 1
  for (int offset = lane_id() * kFetchBytes; offset < bytes; offset += kWarpSize * kFetchBytes) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const std::byte*>(first) + offset));
  }
}

/// One step's columns of x for a tile of pairs, between global and shared memory. A lane has a piece of each row.
struct PairColumns {
  using Shared = NarrowRows<kTileRows, kColumnMultiple>;
  static_assert(Shared::kPieces == kWarpSize);

  uint4 pieces[kTileRows];

  /// The row of x that a pair reads, or -1 if there is no pair.
  __device__ static int row_of(const ExpertProduct& product, int pair) { return pair < 0 ? -1 : pair % product.x_rows; }

  /// Lane i has the `row` of the tile's pair i.
  __device__ __forceinline__ void load(const ExpertProduct& product, int row, int step) {
    const int column = step * kColumnMultiple + Shared::column_at(lane_id());
#pragma unroll
    for (int i = 0; i < kTileRows; ++i) {
      const int from = __shfl_sync(kAllLanes, row, i);
      pieces[i] = from < 0 ? uint4{} : __ldg(reinterpret_cast<const uint4*>(product.x.row(from) + column));
    }
  }

  __device__ __forceinline__ void store(uint4 (*rows)[Shared::kPieces + 1]) const {
#pragma unroll
    for (int i = 0; i < kTileRows; ++i) rows[i][lane_id()] = pieces[i];
  }
};

/// Of four consecutive rows.
__device__ __forceinline__ Floats<4> load_row_scales(const ExpertMatrix& matrix, int row) {
  return matrix.row_scales != nullptr ? Floats<4>::load(matrix.row_scales + row) : Floats<4>{1, 1, 1, 1};
}

/// Finishes four consecutive outputs of a pair, if there is one, as the op's stage says.
__device__ __forceinline__ void write_outputs(const ExpertProduct& product, int pair, int row, Floats<4> y,
                                              const Floats<4>& row_scales) {
  if (pair < 0) return;
  const ExpertLinear& op = product.op;
#pragma unroll
  for (int i = 0; i < 4; ++i) y[i] = __fmul_rn(y[i], row_scales[i]);
  float* sums = op.sums + std::ptrdiff_t{pair} * product.outputs + row;
  if (op.stage == ExpertStage::kGateUp) {
    *reinterpret_cast<std::uint32_t*>(op.inner.row(pair) + row / 2) =
        narrow(silu(y[0]) * y[1], silu(y[2]) * y[3], product.saturations);
  } else if (op.stage == ExpertStage::kUp) {
    const auto gate = Floats<4>::load(sums);
#pragma unroll
    for (int i = 0; i < 4; ++i) y[i] *= silu(gate[i]);
    *reinterpret_cast<uint2*>(op.inner.row(pair) + row) = narrow(y, product.saturations);
  } else {
    if (op.stage == ExpertStage::kDown) y *= __ldg(op.routing.weights() + pair);
    y.store(sums);
  }
}

}  // namespace tandem::kernels::cuda
