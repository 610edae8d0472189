#include "kernels/cuda/packed_weights.hpp"

#include "common/error.hpp"
#include "kernels/cuda/encoding_choice.cuh"

namespace tandem::kernels::cuda {
namespace {

// In these kernels a block is one warp, and its x index is a record's place in its row of records.

template <typename Encoding>
__device__ typename Encoding::Record& block_record(const Segment& segment, int slab_row) {
  return record_at<Encoding>(segment.records, std::size_t{gridDim.x} * slab_row + blockIdx.x, segment.record_bytes);
}

template <typename Mma, typename Encoding>
__global__ void pack_kernel(Segment segment, const std::uint8_t* blocks, int row_bytes) {
  if constexpr (kCompiles<Mma>) {
    const int first_row = blockIdx.y * kSlabRows;
    const std::uint8_t* first = blocks + std::size_t{1} * first_row * row_bytes + row_bytes / gridDim.x * blockIdx.x;
    Encoding::template pack<Mma>(block_record<Encoding>(segment, blockIdx.y),
                                 {segment.type, first, row_bytes, segment.rows - first_row, segment.alphabet.extended});
  }
}

/// A decoded slab passes through shared memory so that it is written in whole lines.
using Staged = NarrowRows<kSlabRows, kSlabColumns>;

__device__ void write_slab(const Staged& staged, const Segment& segment, float lane_scale, int column, Half* matrix) {
  const int place = lane_id() % Staged::kPieces;
#pragma unroll 4
  for (int pass = 0; pass < kSlabRows; pass += kWarpSize / Staged::kPieces) {
    const int slab_row = pass + lane_id() / Staged::kPieces;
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
    if (row < segment.rows) *reinterpret_cast<uint4*>(to + Staged::column_at(place)) = piece;
  }
}

/// A `row` that the table does not have gives zeros.
__device__ void write_embedding(const Staged& staged, const Segment& segment, int row, float* out) {
  if (lane_id() >= Staged::kPieces) return;
  Floats<kPieceColumns> values{};
  if (row >= 0 && row < segment.rows) {
    values = widen(staged.pieces[row % kSlabRows][lane_id()]);
    values *= row_scale(segment, row);
  }
  values.store(out + Staged::column_at(lane_id()));
}

/// Writes slab row y to `matrix`, or if that is null, the embedding of token y. One kernel does both because the
/// decoders are most of what there is to compile.
template <typename Mma, typename Encoding>
__global__ void __launch_bounds__(kWarpSize) expand_kernel(Segment segment, Half* matrix, Embed op) {
  if constexpr (kCompiles<Mma>) {
    __shared__ Staged staged;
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
        staged.pieces[Mma::unit_row(unit)][Staged::place_of(column)] =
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

Grid warp_per_record(const Segment& segment, int rows) { return {dim3(segment.row_records, rows), kWarpSize}; }

Alphabet alphabet_of(const Coding& coding) {
  Alphabet alphabet{.zero = static_cast<float>(coding.zero), .extended = coding.short_groups || coding.offsets};
  for (int i = 0; i < 16; ++i) alphabet.magnitudes[i / 4] |= std::abs(coding.table[i]) << (i % 4 * 8);
  return alphabet;
}

}  // namespace

std::size_t Segment::packed_bytes(int count) const {
  return std::size_t{1} * record_bytes * row_records * ceil_div(count, kSlabRows);
}

Segment make_segment(const SourceRow& first, int first_row, int columns) {
  Segment segment{first.type, first_row, 0, columns, first.input};
  if (const std::optional<Coding> coding = coding_of(first.type)) segment.alphabet = alphabet_of(*coding);
  with_encoding(first.type, [&]<typename Encoding>(Encoding) {
    segment.row_records = columns / kRecordColumns<Encoding>;
    segment.record_bytes = sizeof(typename Encoding::Record);
    if constexpr (requires { Encoding::kExtensionBytes; }) {
      if (!segment.alphabet.extended) segment.record_bytes -= Encoding::kExtensionBytes;
    }
  });
  return segment;
}

void pack(const Context& context, const Segment& segment, const std::byte* rows, std::size_t row_bytes) {
  with_kernel_types(context, segment.type, [&]<typename Mma, typename Encoding>(Mma, Encoding) {
    launch(context, pack_kernel<Mma, Encoding>, warp_per_record(segment, ceil_div(segment.rows, kSlabRows)), segment,
           reinterpret_cast<const std::uint8_t*>(rows), static_cast<int>(row_bytes));
  });
}

void expand(const Context& context, const PackedWeights& weights, Half* out) {
  for (const Segment& segment : weights.segments) {
    with_kernel_types(context, segment.type, [&]<typename Mma, typename Encoding>(Mma, Encoding) {
      launch(context, expand_kernel<Mma, Encoding>, warp_per_record(segment, ceil_div(segment.rows, kSlabRows)),
             segment, out, Embed{});
    });
  }
}

Partials embed(const Context& context, const Embed& op) {
  const auto& table = static_cast<const PackedWeights&>(*op.table);
  if (table.segments.size() != 1) throw Error("the rows of an embedding table must be of one type");
  const Segment& segment = table.segments.front();
  with_kernel_types(context, segment.type, [&]<typename Mma, typename Encoding>(Mma, Encoding) {
    launch(context, expand_kernel<Mma, Encoding>, warp_per_record(segment, op.rows), segment, nullptr, op);
  });
  if (segment.input >= 0) restore_rows(context, table.inputs[segment.input], op.scratch, op.rows, table.columns);
  return {op.scratch, table.columns};
}

}  // namespace tandem::kernels::cuda
