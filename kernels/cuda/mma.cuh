// The tensor-core primitive: with mma_strips.cuh, the only code that differs between architectures.
//
// A warp multiplies a *slab*, 32 rows by 128 columns that it has streamed into registers (weights, keys or values),
// with tiles of 8 *narrow* rows in shared memory (tokens, queries or probabilities):
//
//   tile[n][r] += sum over k of narrow[n][k] * slab[r][k]
//
// A slab is cut into *units* of one row by 32 columns, which is what a quantization scale covers. Each lane holds four
// units and decodes them in *pieces* of 8 columns straight into operand registers. Which units those are is up to the
// primitive. Every narrow row goes through the same instructions, so its result does not depend on the others.
#pragma once

#include "kernels/cuda/device_math.cuh"

namespace tandem::kernels::cuda {

inline constexpr int kSlabRows = 32;
inline constexpr int kSlabColumns = 128;
inline constexpr int kUnitColumns = 32;
inline constexpr int kPieceColumns = 8;
inline constexpr int kLaneUnits = 4;
inline constexpr int kUnitPieces = kUnitColumns / kPieceColumns;
inline constexpr int kTileRows = 8;

/// A lane's share of a tile: slab rows first_row() to first_row() + 3, for the narrow rows narrow_row(0) and (1).
struct Tile {
  Floats<4> of[2];
};

/// Narrow rows in shared memory. Within each slab's columns the pieces are reordered, and rows are padded by a piece,
/// so that neither primitive meets a bank conflict.
template <int kRows, int kColumns>
struct NarrowRows {
  static constexpr int kPieces = kColumns / kPieceColumns;
  uint4 pieces[kRows][kPieces + 1];

  /// Where the piece that starts at `column` lies in its row.
  __device__ static int place_of(int column) {
    const int piece = column / kPieceColumns;
    return (piece & ~14) | (piece & 12) >> 1 | (piece & 2) << 2;
  }

  __device__ static int column_at(int place) {
    return ((place & ~14) | (place & 6) << 1 | (place & 8) >> 2) * kPieceColumns;
  }
};

/// mma.m8n8k4 is four independent 8 x 8 x 4 products, one for each pair of quads. All four get the same narrow rows and
/// different slab rows, so a lane's units are one whole row.
struct VoltaMma {
  static constexpr int kFirstRowBit = 2;  ///< Lanes that differ in three bits from this one share their narrow rows.

  __device__ static int first_row() { return (lane_id() & 14) * 2; }
  __device__ static int narrow_row(int which) { return (lane_id() & 1) + 2 * which + (lane_id() >> 4) * 4; }
  __device__ static int unit_row(int /*unit*/) { return first_row() + (lane_id() & 1) + (lane_id() >> 4) * 2; }
  __device__ static int unit_column(int unit) { return unit * kUnitColumns; }

  /// The word of each unit's row, out of one for each slab row.
  __device__ static uint4 load_row_words(const std::uint32_t* words) {
    const std::uint32_t mine = __ldg(words + unit_row(0));
    return {mine, mine, mine, mine};
  }

  /// `decode(unit, piece)` gives 8 FP16 values of the slab, which meets the narrow rows' columns from 128 * `slab` on.
  template <int kTiles, typename Narrow, typename Decode>
  __device__ __forceinline__ static void multiply(Tile (&tiles)[kTiles], const Narrow& narrow, int slab,
                                                  Decode decode) {
    const int row = (lane_id() & 3) + (lane_id() >> 4) * 4;
#pragma unroll
    for (int unit = 0; unit < kLaneUnits; ++unit) {
#pragma unroll
      for (int piece = 0; piece < kUnitPieces; ++piece) {
        const uint4 wide = decode(unit, piece);
        const int place = Narrow::place_of(slab * kSlabColumns + unit * kUnitColumns + piece * kPieceColumns);
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          const uint4 x = narrow.pieces[tile * kTileRows + row][place];
          mma(tiles[tile], x.x, x.y, wide.x, wide.y);
          mma(tiles[tile], x.z, x.w, wide.z, wide.w);
        }
      }
    }
  }

 private:
  __device__ __forceinline__ static void mma(Tile& tile, std::uint32_t a0, std::uint32_t a1, std::uint32_t b0,
                                             std::uint32_t b1) {
    asm("mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9}, {%10, %11}, "
        "{%0, %1, %2, %3, %4, %5, %6, %7};"
        : "+f"(tile.of[0][0]), "+f"(tile.of[0][1]), "+f"(tile.of[1][0]), "+f"(tile.of[1][1]), "+f"(tile.of[0][2]),
          "+f"(tile.of[0][3]), "+f"(tile.of[1][2]), "+f"(tile.of[1][3])
        : "r"(a0), "r"(a1), "r"(b0), "r"(b1));
  }
};

/// In mma.m16n8k8 and k16, the four lanes of a quad share rows and split the columns. The order of k is free as long as
/// both operands agree, so a lane's units are the same 32 columns of four rows.
struct TuringMma {
  static constexpr int kFirstRowBit = 4;

  __device__ static int first_row() { return lane_id() & ~3; }
  __device__ static int narrow_row(int which) { return (lane_id() & 3) * 2 + which; }
  __device__ static int unit_row(int unit) { return first_row() + unit; }
  __device__ static int unit_column(int /*unit*/) { return (lane_id() & 3) * kUnitColumns; }

  __device__ static uint4 load_row_words(const std::uint32_t* words) {
    return load_streaming(reinterpret_cast<const uint4*>(words + first_row()));
  }

  template <int kTiles, typename Narrow, typename Decode>
  __device__ __forceinline__ static void multiply(Tile (&tiles)[kTiles], const Narrow& narrow, int slab,
                                                  Decode decode) {
    const uint4* mine = &narrow.pieces[lane_id() / 4][Narrow::place_of(unit_column(0))];
#pragma unroll
    for (int piece = 0; piece < kUnitPieces; ++piece) {
      const uint4 wide[kLaneUnits] = {decode(0, piece), decode(1, piece), decode(2, piece), decode(3, piece)};
      const int place = Narrow::place_of(slab * kSlabColumns + piece * kPieceColumns);
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const uint4 x = mine[tile * kTileRows * (Narrow::kPieces + 1) + place];
#pragma unroll
        for (int row = 0; row < kLaneUnits; row += 2) {
          mma(tiles[tile], row, {wide[row].x, wide[row + 1].x, wide[row].y, wide[row + 1].y}, x.x, x.y);
          mma(tiles[tile], row, {wide[row].z, wide[row + 1].z, wide[row].w, wide[row + 1].w}, x.z, x.w);
        }
      }
    }
  }

 private:
  __device__ __forceinline__ static void mma(Tile& tile, int row, const uint4& a, std::uint32_t b0, std::uint32_t b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
#else
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
#endif
        : "+f"(tile.of[0][row]), "+f"(tile.of[1][row]), "+f"(tile.of[0][row + 1]), "+f"(tile.of[1][row + 1])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
  }
};

/// False where the architecture being compiled lacks the instruction. Such a kernel is left empty, and never launched.
template <typename Mma>
inline constexpr bool kCompiles = true;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 750
template <>
inline constexpr bool kCompiles<TuringMma> = false;
#endif

/// Combines the lanes that hold the same narrow rows of a tile.
template <typename Mma, typename Combine>
__device__ __forceinline__ float reduce_slab_rows(float value, Combine combine) {
  return warp_reduce<Mma::kFirstRowBit, 8 * Mma::kFirstRowBit>(value, combine);
}

template <typename Visitor>
void with_primitive(Primitive primitive, Visitor visit) {
  primitive == Primitive::kVolta ? visit(VoltaMma{}) : visit(TuringMma{});
}

}  // namespace tandem::kernels::cuda
