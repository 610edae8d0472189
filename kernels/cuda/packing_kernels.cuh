// The kernels that convert to and from an encoding.
#pragma once

#include "kernels/cuda/encodings.cuh"

namespace tandem::kernels::cuda {

// In these kernels a block is one warp, and its x index is a record's place in its row of records.

template <typename Encoding>
__device__ typename Encoding::Record& block_record(const Segment& segment, int slab_row) {
  return record_at<Encoding>(segment.records, std::size_t{gridDim.x} * slab_row + blockIdx.x, segment.record_bytes);
}

template <typename Mma, typename Encoding>
__global__ void pack_kernel(const __grid_constant__ Segment segment, const std::uint8_t* blocks, int row_bytes) {
  if constexpr (kCompiles<Mma>) {
    const int first_row = blockIdx.y * kSlabRows;
    const std::uint8_t* first = blocks + std::size_t{1} * first_row * row_bytes + row_bytes / gridDim.x * blockIdx.x;
    Encoding::template pack<Mma>(block_record<Encoding>(segment, blockIdx.y),
                                 {segment.type, first, row_bytes, segment.rows - first_row, segment.alphabet});
  }
}

/// A decoded slab passes through shared memory so that it is written in whole lines.
using StagedSlab = NarrowRows<kSlabRows, kSlabColumns>;

__device__ inline void write_slab(const StagedSlab& staged, const Segment& segment, float lane_scale, int column,
                                  Half* matrix) {
  const int place = lane_id() % StagedSlab::kPieces;
#pragma unroll 4
  for (int pass = 0; pass < kSlabRows; pass += kWarpSize / StagedSlab::kPieces) {
    const int slab_row = pass + lane_id() / StagedSlab::kPieces;
    const int row = blockIdx.y * kSlabRows + slab_row;
    uint4 piece = staged.pieces[slab_row][place];
    if (segment.row_scales != nullptr) {
      const float scale = __shfl_sync(kAllLanes, lane_scale, slab_row);
      const auto scaled = [&](std::uint32_t pair) {
        const float2 values = __half22float2(as_half2(pair));
        return as_bits(__floats2half2_rn(values.x * scale, values.y * scale));
      };
      piece = {scaled(piece.x), scaled(piece.y), scaled(piece.z), scaled(piece.w)};
    }
    Half* to = matrix + std::size_t{1} * (segment.first_row + row) * segment.columns + column;
    if (row < segment.rows) *reinterpret_cast<uint4*>(to + StagedSlab::column_at(place)) = piece;
  }
}

/// A `row` that the table does not have gives zeros.
__device__ inline void write_embedding(const StagedSlab& staged, const Segment& segment, int row, float* out) {
  if (lane_id() >= StagedSlab::kPieces) return;
  Floats<kPieceColumns> values{};
  if (row >= 0 && row < segment.rows) {
    values = widen(staged.pieces[row % kSlabRows][lane_id()]);
    values *= row_scale(segment, row);
  }
  values.store(out + StagedSlab::column_at(lane_id()));
}

/// Writes slab row y to `matrix`, or if that is null, the embedding of token y. One kernel does both because the
/// decoders are most of what there is to compile.
template <typename Mma, typename Encoding>
__global__ void __launch_bounds__(kWarpSize) expand_kernel(Segment segment, Half* matrix, Embed op) {
  if constexpr (kCompiles<Mma>) {
    __shared__ StagedSlab staged;
    const int row = matrix != nullptr ? blockIdx.y * kSlabRows : op.tokens[blockIdx.y] - op.first_token;
    const int slab_row = min(max(row, 0), segment.rows - 1) / kSlabRows;
    const float lane_scale = row_scale(segment, slab_row * kSlabRows + lane_id());
    Encoding weights;
    weights.template load<Mma>(block_record<Encoding>(segment, slab_row), segment.alphabet);
#pragma unroll
    for (int slab = 0; slab < Encoding::kSlabs; ++slab) {
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kLaneUnits * kUnitPieces; ++i) {
        const int unit = i / kUnitPieces;
        const int column = Mma::unit_column(unit) + i % kUnitPieces * kPieceColumns;
        staged.pieces[Mma::unit_row(unit)][StagedSlab::place_of(column)] =
            weights.decode(slab * kLaneUnits + unit, i % kUnitPieces, segment.alphabet);
      }
      __syncwarp();
      const int column = blockIdx.x * kRecordColumns<Encoding> + slab * kSlabColumns;
      if (matrix != nullptr) {
        write_slab(staged, segment, lane_scale, column, matrix);
      } else {
        write_embedding(staged, segment, row, op.scratch + std::size_t{blockIdx.y} * segment.columns + column);
      }
    }
  }
}

template <typename Encoding>
void launch_pack(const Context& context, const Segment& segment, const std::byte* rows, std::size_t row_bytes) {
  const Grid grid{dim3(segment.row_records, ceil_div(segment.rows, kSlabRows)), kWarpSize};
  with_primitive(context.primitive, [&]<typename Mma>(Mma) {
    launch(context, pack_kernel<Mma, Encoding>, grid, segment, reinterpret_cast<const std::uint8_t*>(rows),
           static_cast<int>(row_bytes));
  });
}

/// Writes the segment's rows of `matrix`, or if that is null, does `op`.
template <typename Encoding>
void launch_expand(const Context& context, const Segment& segment, Half* matrix, const Embed& op) {
  const Grid grid{dim3(segment.row_records, matrix != nullptr ? ceil_div(segment.rows, kSlabRows) : op.rows),
                  kWarpSize};
  with_primitive(context.primitive,
                 [&]<typename Mma>(Mma) { launch(context, expand_kernel<Mma, Encoding>, grid, segment, matrix, op); });
}

}  // namespace tandem::kernels::cuda
