// How weights lie on the GPU. An encoding holds a file's values without requantizing, and plugs into every kernel that
// reads weights. A matrix is an array [rows / 32][columns / kColumns] of its Records, each in the order in which a
// warp's lanes load it, so every load is contiguous and what it brings needs no shuffling. An encoding has:
//
//   kSlabs, Record                 the slabs (mma.cuh) in a record, and its bytes
//   load<Mma>(record, alphabet)    brings this lane's units into the object, which lives in registers
//   decode(unit, piece, alphabet)  8 FP16 weights; unit 4 s + u is the lane's unit u of slab s
//   pack<Mma>(record, source)      writes this lane's part of a record from the file's blocks; its loops are kept
//                                  rolled, or they would take long to compile
//
// and it may have:
//
//   kCompact                       true in the second, smaller encodings of low-bit types (compact_choice.cuh)
//   kGridEntries                   the most words of a table in shared memory, which decode() finds at Alphabet::grid
//   write_grid<kThreads>(alphabet, to)  writes this thread's part of that table
//
// Those here each read one family of blocks. All other types share the ones in coded_encodings.cuh.
#pragma once

#include "kernels/cuda/mma.cuh"
#include "kernels/cuda/packed_weights.hpp"

namespace tandem::kernels::cuda {

/// The file's blocks for one record, on the device. Rows past the matrix's end repeat its last row.
struct RecordSource {
  BlockType type;
  const std::uint8_t* first_row;  ///< At the record's first column.
  int row_bytes;
  int rows;
  const Alphabet& alphabet;

  template <typename Mma>
  __device__ const std::uint8_t* row_of(int unit) const {
    return first_row + std::ptrdiff_t{min(Mma::unit_row(unit % kLaneUnits), rows - 1)} * row_bytes;
  }
};

template <typename Mma>
__device__ int column_of(int unit) {
  return unit / kLaneUnits * kSlabColumns + Mma::unit_column(unit % kLaneUnits);
}

__device__ inline std::uint32_t read_u16(const std::uint8_t* bytes) { return bytes[0] | bytes[1] << 8U; }

/// (a & mask) | bits, which the compiler would make two instructions when both are constants.
__device__ __forceinline__ std::uint32_t and_or(std::uint32_t a, std::uint32_t mask, std::uint32_t bits) {
  std::uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(a), "r"(mask), "r"(bits));
  return result;
}

/// For each of four nibbles, that byte of eight. From 8 on, it gives that byte's sign instead: 0 or 255.
__device__ __forceinline__ std::uint32_t permute(std::uint32_t low, std::uint32_t high, std::uint32_t nibbles) {
  std::uint32_t bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(nibbles));
  return bytes;
}

__device__ __forceinline__ half2 repeat_half(half2 two, int which) {
  return which == 0 ? __low2half2(two) : __high2half2(two);
}

/// Unsigned codes of 4, 5 or 6 bits for the eight units of two slabs.
///
/// A piece's low nibbles fill a word: values 2 i and 2 i + 1 at bits 4 i and 16 + 4 i. Masked into the mantissas of
/// FP16 1024 or 64, two at a time become 1024 + code or 64 + code. The higher bits lie so that one shift lines up four
/// values' worth with their nibbles.
template <int kBits>
struct Codes {
  static constexpr int kUnits = 2 * kLaneUnits;
  static constexpr int kHighBits = kBits - 4;
  static constexpr int kVectors = 2 * kBits;
  using Stored = uint4[kVectors][kWarpSize];

  uint4 vectors[kVectors];

  __device__ __forceinline__ void load(const Stored& stored) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) vectors[i] = load_streaming(&stored[i][lane_id()]);
  }

  /// Values 2 * pair and 2 * pair + 1 of a piece, less `zero`. Exact.
  __device__ __forceinline__ half2 decode(int unit, int piece, int pair, float zero) const {
    const bool odd = pair % 2 != 0;
    const std::uint32_t nibbles = word(vectors[unit], piece) >> (pair / 2 * 8);
    std::uint32_t bits = and_or(nibbles, odd ? 0x00F000F0U : 0x000F000FU, odd ? 0x54005400U : 0x64006400U);
    if constexpr (kHighBits > 0) {
      const HighPlace place = high_place(unit, 2 * piece + pair / 2);
      const std::uint32_t high = word(vectors[place.word / 4], place.word % 4);
      constexpr std::uint32_t kMask = ((1U << kHighBits) - 1) * 0x00100010U;
      bits = and_or(place.bit < 4 ? high << (4 - place.bit) : high >> (place.bit - 4), odd ? kMask << 4U : kMask, bits);
    }
    return __hsub2(as_half2(bits), __float2half2_rn((odd ? 64.0F : 1024.0F) + zero));
  }

  /// `code(unit, i)` gives value i of a unit.
  template <typename Code>
  __device__ static void pack(Stored& stored, Code code) {
    std::uint32_t words[4 * kVectors] = {};
#pragma unroll 1
    for (int unit = 0; unit < kUnits; ++unit) {
#pragma unroll 4
      for (int i = 0; i < kUnitColumns; ++i) {
        const std::uint32_t value = code(unit, i);
        const int side = i % 2 * 16;
        words[4 * unit + i / 8] |= (value & 15U) << (side + i % 8 / 2 * 4);
        if constexpr (kHighBits > 0) {
          const HighPlace place = high_place(unit, i / 4);
          words[place.word] |= (value >> 4U) << (side + place.bit + i % 4 / 2 * 4);
        }
      }
    }
    for (int i = 0; i < kVectors; ++i) {
      stored[i][lane_id()] = {words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]};
    }
  }

 private:
  struct HighPlace {
    int word;
    int bit;  ///< Of the first value; the others are 16, 4 and 20 bits up.
  };

  /// For values 4 * quad to 4 * quad + 3 of a unit.
  __device__ __forceinline__ static HighPlace high_place(int unit, int quad) {
    const int bit = quad * kHighBits;
    return {4 * kUnits + unit * kHighBits + bit / 8, bit % 4 + bit / 4 % 2 * 8};
  }
};

/// Q4_K and Q5_K: weight = d * scale * code - dmin * min, with FP16 d and dmin for a row's 256 columns, and 6-bit
/// scale and min for a unit.
template <int kBits>
struct AffineEncoding {
  static constexpr int kSlabs = 2;

  struct Record {
    typename Codes<kBits>::Stored codes;
    /// Scales in the low halves and mins in the high ones. Word w has units 2 w and 2 w + 1 at bits 0 and 6, then two
    /// bits each of units 6 and 7.
    std::uint32_t unit_scales[3][kWarpSize];
    std::uint32_t row_scales[kSlabRows];  ///< d and -dmin.
  };

  Codes<kBits> codes;
  std::uint32_t unit_scales[3];
  uint4 row_scales;

  template <typename Mma>
  __device__ __forceinline__ void load(const Record& record, const Alphabet&) {
    row_scales = Mma::load_row_words(record.row_scales);
#pragma unroll
    for (int i = 0; i < 3; ++i) unit_scales[i] = __ldg(&record.unit_scales[i][lane_id()]);
    codes.load(record.codes);
  }

  __device__ __forceinline__ uint4 decode(int unit, int piece, const Alphabet&) const {
    const half2 integers = __hsub2(as_half2(scale_bits(unit)), __float2half2_rn(1024));
    const half2 affine = __hmul2(integers, as_half2(word(row_scales, unit % kLaneUnits)));
    const auto pair = [&](int index) {
      return as_bits(__hfma2(codes.decode(unit, piece, index, 0), __low2half2(affine), __high2half2(affine)));
    };
    return {pair(0), pair(1), pair(2), pair(3)};
  }

  template <typename Mma>
  __device__ static void pack(Record& record, const RecordSource& source) {
    Codes<kBits>::pack(record.codes, [&](int unit, int i) {
      const std::uint8_t* block = source.row_of<Mma>(unit);
      const int group = column_of<Mma>(unit) / kUnitColumns;
      const std::uint32_t low = block[(kBits == 5 ? 48 : 16) + group / 2 * 32 + i] >> (group % 2 * 4) & 15U;
      return kBits == 5 ? low | (block[16 + i] >> group & 1U) << 4U : low;
    });
    std::uint32_t words[3] = {};
#pragma unroll 1
    for (int unit = 0; unit < 2 * kLaneUnits; ++unit) {
      const std::uint8_t* block = source.row_of<Mma>(unit);
      const std::uint32_t both = stored_scale_and_min(block + 4, column_of<Mma>(unit) / kUnitColumns);
      if (unit < 6) {
        words[unit / 2] |= both << (unit % 2 * 6);
      } else {
        for (int w = 0; w < 3; ++w) words[w] |= (both >> (2 * w) & 0x00030003U) << (2 * unit);
      }
      record.row_scales[Mma::unit_row(unit % kLaneUnits)] = read_u16(block) | (read_u16(block + 2) ^ 0x8000U) << 16U;
    }
    for (int w = 0; w < 3; ++w) record.unit_scales[w][lane_id()] = words[w];
  }

 private:
  /// FP16 1024 + scale and 1024 + min.
  __device__ __forceinline__ std::uint32_t scale_bits(int unit) const {
    if (unit < 6) return and_or(unit_scales[unit / 2] >> (unit % 2 * 6), 0x003F003FU, 0x64006400U);
    std::uint32_t bits = 0x64006400U;
#pragma unroll
    for (int w = 0; w < 3; ++w) bits = and_or(unit_scales[w] >> (2 * unit - 2 * w), 0x00030003U << (2 * w), bits);
    return bits;
  }

  /// From a block's 12 bytes of them: the scale in the low half, the min in the high one.
  __device__ static std::uint32_t stored_scale_and_min(const std::uint8_t* bytes, int group) {
    if (group < 4) return (bytes[group] & 63U) | (bytes[group + 4] & 63U) << 16U;
    const std::uint32_t scale = (bytes[group + 4] & 15U) | bytes[group - 4] >> 6U << 4U;
    const std::uint32_t min = bytes[group + 4] >> 4U | bytes[group] >> 6U << 4U;
    return scale | min << 16U;
  }
};

/// Q6_K: weight = d * scale * (code - 32), with FP16 d for a row's 256 columns and a signed 8-bit scale for 16.
struct SixBitEncoding {
  static constexpr int kSlabs = 2;

  struct Record {
    Codes<6>::Stored codes;
    uint4 unit_scales[kWarpSize];         ///< Two bytes for each unit, plus 128.
    std::uint32_t row_scales[kSlabRows];  ///< d, twice.
  };

  Codes<6> codes;
  uint4 unit_scales;
  uint4 row_scales;

  template <typename Mma>
  __device__ __forceinline__ void load(const Record& record, const Alphabet&) {
    row_scales = Mma::load_row_words(record.row_scales);
    unit_scales = load_streaming(&record.unit_scales[lane_id()]);
    codes.load(record.codes);
  }

  __device__ __forceinline__ uint4 decode(int unit, int piece, const Alphabet&) const {
    const half2 both = __hmul2(biased_bytes_to_half2(word(unit_scales, unit / 2), unit % 2),
                               as_half2(word(row_scales, unit % kLaneUnits)));
    const half2 scale = piece < 2 ? __low2half2(both) : __high2half2(both);
    const auto pair = [&](int index) { return as_bits(__hmul2(codes.decode(unit, piece, index, 32), scale)); };
    return {pair(0), pair(1), pair(2), pair(3)};
  }

  template <typename Mma>
  __device__ static void pack(Record& record, const RecordSource& source) {
    Codes<6>::pack(record.codes, [&](int unit, int i) {
      const std::uint8_t* block = source.row_of<Mma>(unit);
      const int column = column_of<Mma>(unit) + i;
      const std::uint32_t low = block[column / 128 * 64 + column % 64] >> (column / 64 % 2 * 4) & 15U;
      return low | (block[128 + column / 128 * 32 + i] >> (column / 32 % 4 * 2) & 3U) << 4U;
    });
    auto* scales = reinterpret_cast<std::uint16_t*>(&record.unit_scales[lane_id()]);
#pragma unroll 1
    for (int unit = 0; unit < 2 * kLaneUnits; ++unit) {
      const std::uint8_t* block = source.row_of<Mma>(unit);
      scales[unit] = read_u16(block + 192 + column_of<Mma>(unit) / 16) ^ 0x8080U;
      record.row_scales[Mma::unit_row(unit % kLaneUnits)] = read_u16(block + 208) * 0x00010001U;
    }
  }
};

/// Q8_0: weight = d * code, with FP16 d for a unit.
struct EightBitEncoding {
  static constexpr int kSlabs = 1;
  static constexpr int kBlockBytes = block_info(BlockType::kQ8_0).bytes;

  struct Record {
    uint4 codes[2 * kLaneUnits][kWarpSize];  ///< Plus 128.
    uint2 scales[kWarpSize];
  };

  uint4 codes[2 * kLaneUnits];
  uint2 scales;

  template <typename Mma>
  __device__ __forceinline__ void load(const Record& record, const Alphabet&) {
    scales = __ldg(&record.scales[lane_id()]);
#pragma unroll
    for (int i = 0; i < 2 * kLaneUnits; ++i) codes[i] = load_streaming(&record.codes[i][lane_id()]);
  }

  __device__ __forceinline__ uint4 decode(int unit, int piece, const Alphabet&) const {
    const half2 both = as_half2(unit < 2 ? scales.x : scales.y);
    const uint4& bytes = codes[2 * unit + piece / 2];
    return scale_biased_bytes(word(bytes, piece % 2 * 2), word(bytes, piece % 2 * 2 + 1),
                              repeat(unit % 2 == 0 ? __low2half(both) : __high2half(both)));
  }

  template <typename Mma>
  __device__ static void pack(Record& record, const RecordSource& source) {
#pragma unroll 1
    for (int unit = 0; unit < kLaneUnits; ++unit) {
      const std::uint8_t* block = source.row_of<Mma>(unit) + column_of<Mma>(unit) / kUnitColumns * kBlockBytes;
      reinterpret_cast<std::uint16_t*>(&record.scales[lane_id()])[unit] = read_u16(block);
      const auto four = [&](int i) { return (read_u16(block + 2 + i) | read_u16(block + 4 + i) << 16U) ^ 0x80808080U; };
      record.codes[2 * unit][lane_id()] = {four(0), four(4), four(8), four(12)};
      record.codes[2 * unit + 1][lane_id()] = {four(16), four(20), four(24), four(28)};
    }
  }
};

/// F16 as it is; BF16 and F32 rounded to FP16, as any tensor-core operand must be.
struct HalfEncoding {
  static constexpr int kSlabs = 1;
  static constexpr int kPieces = kLaneUnits * kUnitPieces;

  struct Record {
    uint4 pieces[kPieces][kWarpSize];
  };

  uint4 pieces[kPieces];

  template <typename Mma>
  __device__ __forceinline__ void load(const Record& record, const Alphabet&) {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) pieces[i] = load_streaming(&record.pieces[i][lane_id()]);
  }

  __device__ __forceinline__ uint4 decode(int unit, int piece, const Alphabet&) const {
    return pieces[unit * kUnitPieces + piece];
  }

  template <typename Mma>
  __device__ static void pack(Record& record, const RecordSource& source) {
#pragma unroll 1
    for (int piece = 0; piece < kPieces; ++piece) {
      const int unit = piece / kUnitPieces;
      const int first = column_of<Mma>(unit) + piece % kUnitPieces * kPieceColumns;
      Floats<kPieceColumns> values;
#pragma unroll
      for (int i = 0; i < kPieceColumns; ++i)
        values[i] = stored_value(source.type, source.row_of<Mma>(unit), first + i);
      record.pieces[piece][lane_id()] = narrow(values, nullptr);
    }
  }

 private:
  __device__ static float stored_value(BlockType type, const std::uint8_t* row, int column) {
    if (type == BlockType::kF32) return reinterpret_cast<const float*>(row)[column];
    const std::uint16_t bits = reinterpret_cast<const std::uint16_t*>(row)[column];
    return type == BlockType::kF16 ? __half2float(__ushort_as_half(bits)) : __uint_as_float(bits * 0x10000U);
  }
};

template <typename Encoding>
inline constexpr int kRecordColumns = Encoding::kSlabs * kSlabColumns;

template <typename Encoding>
inline constexpr bool kIsCompact = requires { Encoding::kCompact; };

template <typename Encoding>
inline constexpr int kGridBytes = 0;
template <typename Encoding>
  requires requires { Encoding::kGridEntries; }
inline constexpr int kGridBytes<Encoding> = Encoding::kGridEntries * sizeof(std::uint32_t);

/// Rows past the end repeat the last.
__device__ __forceinline__ float row_scale(const Segment& segment, int row) {
  return segment.row_scales != nullptr ? __ldg(segment.row_scales + min(row, segment.rows - 1)) : 1.0F;
}

template <typename Encoding>
__device__ __forceinline__ typename Encoding::Record& record_at(std::byte* records, std::size_t index, int bytes) {
  return *reinterpret_cast<typename Encoding::Record*>(records + index * bytes);
}

}  // namespace tandem::kernels::cuda
