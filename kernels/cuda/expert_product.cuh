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

/// ExpertMatrix::encoding is a place in this list.
using ExpertEncodings =
    std::tuple<AffineEncoding<4>, AffineEncoding<5>, EightBitEncoding, SixBitEncoding, TableEncoding,
               GroupedEncoding<IntegerLevels<4>>, GroupedEncoding<IntegerLevels<5>>, GroupedEncoding<IntegerLevels<6>>,
               GroupedEncoding<IntegerLevels<2>>, Fp4Encoding, Fp8Encoding, HalfEncoding>;

/// Loads the step at `records`, and calls `use(slab, decode)` for each of its slabs; `decode` is as Mma::multiply()
/// takes it.
template <typename Mma, typename Encoding, typename Use>
__device__ __forceinline__ void with_encoded_step(const ExpertMatrix& matrix, const std::byte* records, Use use) {
  const Alphabet alphabet = matrix.alphabet;
  const int bytes = matrix.step_bytes;
#pragma unroll
  for (int first = 0; first < kStepSlabs; first += Encoding::kSlabs) {
    const std::byte* record = records + first * bytes / kStepSlabs;
    Encoding weights{};
    // Always true. The branch keeps the compiler from moving each load down to its first use, where it would wait.
    // FP16 weights would take too many registers all at once.
    if (std::is_same_v<Encoding, HalfEncoding> || bytes > first) {
      weights.template load<Mma>(*reinterpret_cast<const typename Encoding::Record*>(record), alphabet);
      __syncwarp();
    }
#pragma unroll
    for (int slab = 0; slab < Encoding::kSlabs; ++slab) {
      use(first + slab, [&](int unit, int piece) { return weights.decode(slab * kLaneUnits + unit, piece, alphabet); });
    }
  }
}

/// The same in the matrix's own encoding, which is found by bisection.
template <typename Mma, int kFirst = 0, int kEnd = std::tuple_size_v<ExpertEncodings>, typename Use>
__device__ __forceinline__ void with_step(const ExpertMatrix& matrix, const std::byte* records, Use use) {
  constexpr int kMiddle = (kFirst + kEnd) / 2;
  if constexpr (kMiddle == kFirst) {
    with_encoded_step<Mma, std::tuple_element_t<kFirst, ExpertEncodings>>(matrix, records, use);
  } else if (matrix.encoding < kMiddle) {
    with_step<Mma, kFirst, kMiddle>(matrix, records, use);
  } else {
    with_step<Mma, kMiddle, kEnd>(matrix, records, use);
  }
}

/// Of the 32 rows from `first_row` on.
__device__ __forceinline__ const std::byte* step_at(const ExpertProduct& product, const ExpertMatrix& matrix,
                                                    int first_row, int step) {
  return matrix.records + (first_row / kSlabRows * product.steps + step) * matrix.step_bytes;
}

/// One step's columns of x for a tile of pairs, between global and shared memory. Four lanes share a row. A row
/// without a pair keeps whatever it held, which reaches only outputs that are not written.
class PairColumns {
 public:
  using Shared = NarrowRows<kTileRows, kColumnMultiple>;
  static constexpr int kRowLanes = kWarpSize / kTileRows;

  __device__ static int tile_row() { return lane_id() / kRowLanes; }

  /// `pair` is that of this lane's tile_row(), or -1.
  __device__ PairColumns(const ExpertProduct& product, int pair)
      : x_(product.x), row_(pair < 0 ? -1 : pair % product.x_rows) {}

  __device__ __forceinline__ void load(int step) {
    const Half* from = x_.row(row_) + step * kColumnMultiple + Shared::column_at(lane_id() % kRowLanes);
#pragma unroll
    for (int i = 0; i < kLanePieces; ++i) {
      pieces_[i] = row_ < 0 ? uint4{} : __ldg(reinterpret_cast<const uint4*>(from + Shared::column_at(i * kRowLanes)));
    }
  }

  __device__ __forceinline__ void store(uint4 (*rows)[Shared::kPieces + 1]) const {
    if (row_ < 0) return;
#pragma unroll
    for (int i = 0; i < kLanePieces; ++i) rows[tile_row()][i * kRowLanes + lane_id() % kRowLanes] = pieces_[i];
  }

 private:
  static constexpr int kLanePieces = Shared::kPieces / kRowLanes;

  HalfRows x_;
  int row_;
  uint4 pieces_[kLanePieces];
};

/// Of four consecutive rows.
__device__ __forceinline__ Floats<4> load_row_scales(const ExpertMatrix& matrix, int row) {
  return matrix.row_scales != nullptr ? Floats<4>::load(matrix.row_scales + row) : Floats<4>{1, 1, 1, 1};
}

/// What a pair's sums are multiplied by.
__device__ __forceinline__ float weight_of(const ExpertProduct& product, int pair) {
  return product.op.stage == ExpertStage::kDown && pair >= 0 ? __ldg(product.op.routing.weights() + pair) : 1;
}

/// Finishes four consecutive outputs of a pair, if there is one, as the op's stage says.
__device__ __forceinline__ void write_outputs(const ExpertProduct& product, int pair, float weight, int row,
                                              Floats<4> y, const Floats<4>& row_scales) {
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
    y *= weight;
    y.store(sums);
  }
}

}  // namespace tandem::kernels::cuda
