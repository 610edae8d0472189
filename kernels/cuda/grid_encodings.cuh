// The compact encodings of IQ1, IQ2, IQ3 and Q3_K. They are packed from FactoredBlocks, and end as TableEncoding does,
// with the same levels and scales, so they give its bits.
//
// The IQ types keep their indices, and look runs of values up in Alphabet::grid (compact_alphabets.cpp). A *quad* is
// four indices: a word has their low bytes, and each of their other fields lies in the same byte of another word.
#pragma once

#include "common/quant/factored_blocks.hpp"
#include "kernels/cuda/table_encoding.cuh"

namespace tandem::kernels::cuda {

inline constexpr int kRecordUnits = 2 * kLaneUnits;

/// A unit's part of the FactoredBlocks that a record is packed from.
struct FactoredUnit {
  const FactoredBlock& block;
  int place;  ///< Among the block's units.

  template <typename Mma>
  __device__ static FactoredUnit of(const RecordSource& source, int unit) {
    return {*reinterpret_cast<const FactoredBlock*>(source.row_of<Mma>(unit)), column_of<Mma>(unit) / kUnitColumns};
  }

  __device__ int scale(int group) const { return block.scales[2 * place + group]; }
  __device__ std::uint32_t offset(int group) const { return block.offsets[2 * place + group]; }
  __device__ std::uint32_t index(int run, int run_values) const {
    return block.indices[place * kUnitColumns / run_values + run];
  }
  __device__ std::uint32_t signs(int piece) const { return block.signs[place * kUnitPieces + piece]; }
  /// Only of Q2_K and Q3_K.
  __device__ std::uint32_t code(int i) const { return index(i / 4, 4) >> (i % 4 * 4) & 15U; }
};

/// A word of `32 / bits` fields, the first lowest.
template <typename Field>
__device__ std::uint32_t word_of_fields(int bits, Field field) {
  std::uint32_t word = 0;
#pragma unroll 1
  for (int i = 0; i < 32 / bits; ++i) word |= (field(i) & ((1U << bits) - 1)) << (bits * i);
  return word;
}

/// FactoredBlock::unit, for the rows of a lane's units.
struct RowUnits {
  using Stored = half[kSlabRows];

  half units[kLaneUnits];

  template <typename Mma>
  __device__ __forceinline__ void load(const Stored& stored) {
#pragma unroll
    for (int i = 0; i < kLaneUnits; ++i) units[i] = __ldg(&stored[Mma::unit_row(i)]);
  }

  __device__ __forceinline__ half2 times(int unit, half2 integers) const {
    return __hmul2(integers, __half2half2(units[unit % kLaneUnits]));
  }

  /// The same for integers 2 n + 1, with each n in the low nibble of a half of `nibbles`.
  __device__ __forceinline__ half2 times_odd(int unit, std::uint32_t nibbles) const {
    const half2 biased = as_half2(and_or(nibbles, 0x000F000FU, 0x68006800U));  // 2048 + 2 n.
    return times(unit, __hsub2(biased, __float2half2_rn(2047)));
  }

  template <typename Mma>
  __device__ static void pack(Stored& stored, const RecordSource& source) {
#pragma unroll 1
    for (int i = 0; i < kLaneUnits; ++i) {
      stored[Mma::unit_row(i)] = __float2half_rn(FactoredUnit::of<Mma>(source, i).block.unit);
    }
  }
};

/// The n of one group of each unit, a nibble each.
template <typename Mma>
__device__ std::uint32_t odd_scale_nibbles(const RecordSource& source, int group) {
  return word_of_fields(4, [&](int unit) { return FactoredUnit::of<Mma>(source, unit).scale(group) / 2; });
}

/// What the encodings with a grid share.
struct GridEncoding {
  static constexpr int kSlabs = 2;
  static constexpr bool kCompact = true;
  static constexpr int kGridEntries = 4096;

  /// All its loads are in flight at once.
  template <int kThreads>
  __device__ __forceinline__ static void write_grid(const Alphabet& alphabet, uint4* to) {
    constexpr int kPasses = kGridEntries / 4 / kThreads;
    const auto place = [](int pass) { return pass * kThreads + static_cast<int>(threadIdx.x); };
    const auto is_used = [&](int pass) { return 4 * place(pass) < alphabet.grid_entries; };
    uint4 entries[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (is_used(pass)) entries[pass] = __ldg(reinterpret_cast<const uint4*>(alphabet.grid) + place(pass));
    }
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (is_used(pass)) to[place(pass)] = entries[pass];
    }
  }

  /// The entry of index `i` of a quad. The bytes of `high` must be under 128.
  __device__ __forceinline__ static std::uint32_t grid_entry(const Alphabet& alphabet, std::uint32_t low,
                                                             std::uint32_t high, int i) {
    return alphabet.grid[permute(low, high, 0xCC40U + 0x11U * i)];
  }
};

/// A piece's weights, from eight nibbles that select among Alphabet::levels.
__device__ __forceinline__ uint4 select_levels(std::uint32_t selectors, const Alphabet& alphabet, half2 scale) {
  return scale_levels(permute(alphabet.levels[0], alphabet.levels[1], selectors),
                      permute(alphabet.levels[0], alphabet.levels[1], selectors >> 16U), scale);
}

/// IQ1 and IQ2: a grid entry has the selectors of a piece, and a value's sign is bit 2 of its selector. A quad is a
/// unit.
struct WideGridEncoding : GridEncoding {
  struct Record {
    RowUnits::Stored row_units;
    uint4 indices[2][kWarpSize];
    uint4 signs[2][kWarpSize];  ///< Only if the type has them. That of value i of piece p is at bit 4 i + p.
    /// Alphabet::high_bits words of high index bits, then the scales of first groups, then those of second groups if
    /// the record is extended. The record ends there.
    std::uint32_t words[6][kWarpSize];
  };

  RowUnits row_units;
  uint4 indices[2];
  uint4 signs[2];
  std::uint32_t high_bits[4];  ///< The word that has those of units 2 i and 2 i + 1.
  std::uint32_t scales[2];

  template <typename Mma>
  __device__ __forceinline__ void load(const Record& record, const Alphabet& alphabet) {
    row_units.load<Mma>(record.row_units);
    const std::uint32_t* words = lane_words(record, alphabet);
#pragma unroll
    for (int i = 0; i < 4; ++i) high_bits[i] = __ldg(words + i * alphabet.high_bits / 4U * kWarpSize);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      scales[i] = __ldg(words + (alphabet.high_bits + i * alphabet.extended) * kWarpSize);
      signs[i] = alphabet.signs ? load_streaming(&record.signs[i][lane_id()]) : uint4{};
    }
    load_vectors(indices, record.indices);
  }

  __device__ __forceinline__ uint4 decode(int unit, int piece, const Alphabet& alphabet) const {
    const std::uint32_t high_mask = ((1U << alphabet.high_bits) - 1) * 0x01010101U;
    const std::uint32_t high = high_bits[unit / 2] >> (unit * alphabet.high_bits % 8U) & high_mask;
    const std::uint32_t entry = grid_entry(alphabet, word(indices[unit / 4], unit % 4), high, piece);
    const std::uint32_t negate = word(signs[unit / 4], unit % 4);
    const std::uint32_t nibbles = __byte_perm(scales[0], scales[1], unit < 4 ? 0x5410 : 0x7632) >> (unit % 4 * 4);
    return select_levels(and_or(piece < 3 ? negate << (2 - piece) : negate >> 1U, 0x44444444U, entry), alphabet,
                         repeat_half(row_units.times_odd(unit, nibbles), piece / 2));
  }

  template <typename Mma>
  __device__ static void pack(Record& record, const RecordSource& source) {
    const Alphabet& alphabet = source.alphabet;
    const auto unit = [&](int index) { return FactoredUnit::of<Mma>(source, index); };
    RowUnits::pack<Mma>(record.row_units, source);
    store_words(record.indices, [&](int u) { return word_of_fields(8, [&](int i) { return unit(u).index(i, 8); }); });
    if (alphabet.signs) {
      store_words(record.signs,
                  [&](int u) { return word_of_fields(1, [&](int i) { return unit(u).signs(i % 4) >> (i / 4); }); });
    }
    auto* words = const_cast<std::uint32_t*>(lane_words(record, alphabet));
    for (int w = 0; w < alphabet.high_bits; ++w, words += kWarpSize) {
      const int units = kRecordUnits / alphabet.high_bits;
      *words = word_of_fields(alphabet.high_bits,
                              [&](int i) { return unit(w * units + i % units).index(i / units, 8) >> 8U; });
    }
    for (int group = 0; group <= alphabet.extended; ++group)
      words[group * kWarpSize] = odd_scale_nibbles<Mma>(source, group);
  }

 private:
  __device__ __forceinline__ static const std::uint32_t* lane_words(const Record& record, const Alphabet& alphabet) {
    return (alphabet.signs ? record.words[0] : &record.signs[0][0].x) + lane_id();
  }
};

/// IQ3: a grid entry has four levels, and a quad is half a unit. Bits 8 to 10 of an index say which of the first three
/// values differ in sign from the fourth, so one subtraction applies all the signs. Bit 11 is the file's ninth bit.
struct NarrowGridEncoding : GridEncoding {
  struct Record {
    RowUnits::Stored row_units;
    std::uint32_t scales[kWarpSize];
    uint4 indices[4][kWarpSize];
    uint4 signs[2][kWarpSize];   ///< A word for each unit. A nibble has those three bits, then the fourth value's sign.
    uint2 high_bits[kWarpSize];  ///< A word for each slab. The record ends before them if the type has none.
  };

  RowUnits row_units;
  std::uint32_t scales;
  uint4 indices[4];
  uint4 signs[2];
  uint2 high_bits;

  template <typename Mma>
  __device__ __forceinline__ void load(const Record& record, const Alphabet& alphabet) {
    row_units.load<Mma>(record.row_units);
    scales = __ldg(&record.scales[lane_id()]);
    high_bits = alphabet.high_bits > 0 ? __ldg(&record.high_bits[lane_id()]) : uint2{};
    load_vectors(signs, record.signs);
    load_vectors(indices, record.indices);
  }

  __device__ __forceinline__ uint4 decode(int unit, int piece, const Alphabet& alphabet) const {
    const int quad = 2 * unit + piece / 2;
    const std::uint32_t nibbles = word(signs[unit / 4], unit % 4) >> (quad % 2 * 4);
    const std::uint32_t ninth = quad < 8 ? high_bits.x : high_bits.y;
    const std::uint32_t high =
        and_or(quad % 8 < 3 ? ninth << (3 - quad % 8) : ninth >> (quad % 8 - 3), 0x08080808U, nibbles & 0x07070707U);
    const auto levels = [&](int i) {
      const std::uint32_t entry = grid_entry(alphabet, word(indices[quad / 4], quad % 4), high, i);
      return (nibbles & 8U << (8 * i)) != 0 ? 0x01010100U - entry : entry;  // 256 less each byte.
    };
    const half2 scale = repeat_half(row_units.times_odd(unit, scales >> (unit % 4 * 4)), unit / 4);
    return scale_levels(levels(piece % 2 * 2), levels(piece % 2 * 2 + 1), scale);
  }

  template <typename Mma>
  __device__ static void pack(Record& record, const RecordSource& source) {
    const auto index = [&](int quad, int i) {
      return FactoredUnit::of<Mma>(source, quad / 2).index(quad % 2 * 4 + i, 4);
    };
    RowUnits::pack<Mma>(record.row_units, source);
    record.scales[lane_id()] = odd_scale_nibbles<Mma>(source, 0);
    store_words(record.indices, [&](int quad) { return word_of_fields(8, [&](int i) { return index(quad, i); }); });
    store_words(record.signs, [&](int unit) {
      return word_of_fields(4, [&](int i) {
        const int run = i % 2 * 4 + i / 2;
        const std::uint32_t four = FactoredUnit::of<Mma>(source, unit).signs(run / 2) >> (run % 2 * 4);
        return (four & 8U) != 0 ? four ^ 7U : four;
      });
    });
    const auto ninth_bits = [&](int slab) {
      return word_of_fields(1, [&](int i) { return index(8 * slab + i % 8, i / 8) >> 8U; });
    };
    if (source.alphabet.high_bits > 0) record.high_bits[lane_id()] = {ninth_bits(0), ninth_bits(1)};
  }
};

/// Q3_K: three words hold a unit. Their nibbles are the selectors of its first three pieces, each under a bit of a
/// selector of the fourth.
struct ThreeBitEncoding {
  static constexpr int kSlabs = 2;
  static constexpr bool kCompact = true;

  struct Record {
    RowUnits::Stored row_units;
    uint4 scales[1][kWarpSize];  ///< Two bytes for each unit, plus 128.
    uint4 selectors[6][kWarpSize];
  };

  RowUnits row_units;
  uint4 scales[1];
  uint4 selectors[6];

  template <typename Mma>
  __device__ __forceinline__ void load(const Record& record, const Alphabet&) {
    row_units.load<Mma>(record.row_units);
    load_vectors(scales, record.scales);
    load_vectors(selectors, record.selectors);
  }

  __device__ __forceinline__ uint4 decode(int unit, int piece, const Alphabet& alphabet) const {
    const auto third = [&](int i) { return word(selectors[(3 * unit + i) / 4], (3 * unit + i) % 4); };
    const std::uint32_t nibbles = piece < 3 ? third(piece) & 0x77777777U
                                            : and_or(third(2) >> 1U, 0x44444444U,
                                                     and_or(third(1) >> 2U, 0x22222222U, third(0) >> 3U & 0x11111111U));
    const half2 both = row_units.times(unit, biased_bytes_to_half2(word(scales[0], unit / 2), unit % 2));
    return select_levels(nibbles, alphabet, repeat_half(both, piece / 2));
  }

  template <typename Mma>
  __device__ static void pack(Record& record, const RecordSource& source) {
    RowUnits::pack<Mma>(record.row_units, source);
    store_words(record.scales, [&](int w) {
      return word_of_fields(8, [&](int i) { return FactoredUnit::of<Mma>(source, 2 * w + i / 2).scale(i % 2) + 128; });
    });
    store_words(record.selectors, [&](int w) {
      const FactoredUnit unit = FactoredUnit::of<Mma>(source, w / 3);
      return word_of_fields(
          4, [&](int i) { return (unit.code(w % 3 * 8 + i) & 7U) | unit.code(24 + i) >> (w % 3) << 3U; });
    });
  }
};

}  // namespace tandem::kernels::cuda
