#include "kernels/cuda/packed_weights.hpp"

#include "common/error.hpp"
#include "kernels/cuda/encodings.cuh"

namespace tandem::kernels::cuda {
namespace {

// In these kernels a block is one warp, and its x index is a record's place in its row of records.

template <typename Encoding>
__device__ typename Encoding::Record& record_at(const Segment& segment, int slab_row) {
  return reinterpret_cast<typename Encoding::Record*>(segment.records)[std::size_t{gridDim.x} * slab_row + blockIdx.x];
}

template <typename Mma, typename Encoding>
__global__ void pack_kernel(Segment segment, const std::uint8_t* blocks, int row_bytes) {
  const int first_row = blockIdx.y * kSlabRows;
  const std::uint8_t* first = blocks + std::size_t{1} * first_row * row_bytes + row_bytes / gridDim.x * blockIdx.x;
  Encoding::template pack<Mma>(record_at<Encoding>(segment, blockIdx.y),
                               {segment.type, first, row_bytes, segment.rows - first_row});
}

template <typename Mma, typename Encoding>
__global__ void __launch_bounds__(kWarpSize) expand_kernel(Segment segment, Half* out) {
  // A slab passes through shared memory so that it is written in whole lines.
  using Staged = NarrowRows<kSlabRows, kSlabColumns>;
  __shared__ Staged staged;
  Encoding weights;
  weights.template load<Mma>(record_at<Encoding>(segment, blockIdx.y));
#pragma unroll
  for (int slab = 0; slab < Encoding::kSlabs; ++slab) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kLaneUnits * kUnitPieces; ++i) {
      const int unit = i / kUnitPieces;
      const int column = Mma::unit_column(unit) + i % kUnitPieces * kPieceColumns;
      staged.pieces[Mma::unit_row(unit)][Staged::place_of(column)] =
          weights.decode(slab * kLaneUnits + unit, i % kUnitPieces);
    }
    __syncwarp();
    const int place = lane_id() % Staged::kPieces;
    const int column = blockIdx.x * kRecordColumns<Encoding> + slab * kSlabColumns + Staged::column_at(place);
#pragma unroll
    for (int pass = 0; pass < kSlabRows; pass += kWarpSize / Staged::kPieces) {
      const int slab_row = pass + lane_id() / Staged::kPieces;
      const int row = blockIdx.y * kSlabRows + slab_row;
      Half* to = out + std::size_t{1} * (segment.first_row + row) * segment.columns + column;
      if (row < segment.rows) *reinterpret_cast<uint4*>(to) = staged.pieces[slab_row][place];
    }
  }
}

template <typename Mma, typename Encoding>
__global__ void __launch_bounds__(kWarpSize) embed_kernel(Segment segment, Embed op) {
  const int row = op.tokens[blockIdx.y] - op.first_token;
  float* out = op.scratch + std::size_t{blockIdx.y} * segment.columns + blockIdx.x * kRecordColumns<Encoding>;
  if (row < 0 || row >= segment.rows) {
    for (int column = lane_id(); column < kRecordColumns<Encoding>; column += kWarpSize) out[column] = 0;
    return;
  }
  Encoding weights;
  weights.template load<Mma>(record_at<Encoding>(segment, row / kSlabRows));
#pragma unroll
  for (int unit = 0; unit < Encoding::kSlabs * kLaneUnits; ++unit) {
    if (Mma::unit_row(unit % kLaneUnits) != row % kSlabRows) continue;
#pragma unroll
    for (int piece = 0; piece < kUnitPieces; ++piece) {
      widen(weights.decode(unit, piece)).store(out + column_of<Mma>(unit) + piece * kPieceColumns);
    }
  }
}

template <typename Encoding>
Grid warp_per_record(const Segment& segment, int rows) {
  return {dim3(segment.columns / kRecordColumns<Encoding>, rows), kWarpSize};
}

}  // namespace

std::size_t packed_bytes(BlockType type, int rows, int columns) {
  return with_encoding(type, [&]<typename Encoding>(Encoding) {
    return sizeof(typename Encoding::Record) * ceil_div(rows, kSlabRows) * (columns / kRecordColumns<Encoding>);
  });
}

void pack(const Context& context, const Segment& segment, const std::byte* blocks) {
  with_kernel_types(context, segment.type, [&]<typename Mma, typename Encoding>(Mma, Encoding) {
    launch(context, pack_kernel<Mma, Encoding>, warp_per_record<Encoding>(segment, ceil_div(segment.rows, kSlabRows)),
           segment, reinterpret_cast<const std::uint8_t*>(blocks),
           static_cast<int>(stored_bytes(segment.type, segment.columns)));
  });
}

void expand(const Context& context, const PackedWeights& weights, Half* out) {
  for (const Segment& segment : weights.segments) {
    with_kernel_types(context, segment.type, [&]<typename Mma, typename Encoding>(Mma, Encoding) {
      launch(context, expand_kernel<Mma, Encoding>,
             warp_per_record<Encoding>(segment, ceil_div(segment.rows, kSlabRows)), segment, out);
    });
  }
}

Partials embed(const Context& context, const Embed& op) {
  const auto& table = static_cast<const PackedWeights&>(*op.table);
  if (table.segments.size() != 1) throw Error("the rows of an embedding table must be of one type");
  const Segment& segment = table.segments.front();
  with_kernel_types(context, segment.type, [&]<typename Mma, typename Encoding>(Mma, Encoding) {
    launch(context, embed_kernel<Mma, Encoding>, warp_per_record<Encoding>(segment, op.rows), segment, op);
  });
  return {op.scratch, table.columns};
}

}  // namespace tandem::kernels::cuda
