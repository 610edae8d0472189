// The compact encodings of Q2_K, Q1_0 and the ternary types. Each gives the bits of GroupedEncoding<IntegerLevels<2>>.
#pragma once

#include "kernels/cuda/grid_encodings.cuh"

namespace tandem::kernels::cuda {

/// Q2_K, packed from FactoredBlocks.
struct TwoBitEncoding {
  static constexpr int kSlabs = 2;
  static constexpr bool kCompact = true;

  struct Record {
    std::uint32_t row_units[kSlabRows];  ///< That of scales, then that of offsets.
    uint4 factors[1][kWarpSize];         ///< A word has the scales of four groups, a nibble each, then their offsets.
    IntegerLevels<2>::Stored codes;
  };

  uint4 row_units;
  uint4 factors[1];
  IntegerLevels<2> levels;

  template <typename Mma>
  __device__ __forceinline__ void load(const Record& record, const Alphabet&) {
    row_units = Mma::load_row_words(record.row_units);
    load_vectors(factors, record.factors);
    levels.load(record.codes);
  }

  __device__ __forceinline__ uint4 decode(int unit, int piece, const Alphabet&) const {
    const std::uint32_t nibbles = word(factors[0], unit / 2) >> (unit % 2 * 8 + piece / 2 * 4);
    const half2 integers = __hsub2(as_half2(and_or(nibbles, 0x000F000FU, 0x64006400U)), __float2half2_rn(1024));
    const half2 affine = __hmul2(integers, as_half2(word(row_units, unit % kLaneUnits)));
    const auto pair = [&](int index) {
      return as_bits(__hfma2(levels.level(unit, piece, index, {}), __low2half2(affine), __high2half2(affine)));
    };
    return {pair(0), pair(1), pair(2), pair(3)};
  }

  template <typename Mma>
  __device__ static void pack(Record& record, const RecordSource& source) {
    const auto unit = [&](int index) { return FactoredUnit::of<Mma>(source, index); };
    for (int i = 0; i < kLaneUnits; ++i) {
      record.row_units[Mma::unit_row(i)] = as_bits(__floats2half2_rn(unit(i).block.unit, unit(i).block.offset_unit));
    }
    store_words(record.factors, [&](int w) {
      return word_of_fields(
          4, [&](int i) { return i < 4 ? unit(2 * w + i / 2).scale(i % 2) : unit(2 * w + i % 4 / 2).offset(i % 2); });
    });
    IntegerLevels<2>::pack(record.codes, [&](int index, int i) { return unit(index).code(i); });
  }
};

// The digits of a TernaryEncoding. Code 0 is the level -1. weights() gives values 2 * pair and 2 * pair + 1 of a piece.

/// TQ2_0, PQ2_0 and Q2_0, whose code 3 is the level 2.
struct BitPairs : IntegerLevels<2> {
  __device__ __forceinline__ half2 weights(int unit, int piece, int pair, half2 scale) const {
    return __hmul2(level(unit, piece, pair, {.zero = 1}), scale);
  }
};

/// Q1_0, which has only codes 0 and 2. A word has a unit's signs: those of its pair i at bits 15 - i and 31 - i.
struct SignBits {
  using Stored = uint4[2][kWarpSize];

  uint4 vectors[2];

  __device__ __forceinline__ void load(const Stored& stored) { load_vectors(vectors, stored); }

  __device__ __forceinline__ half2 weights(int unit, int piece, int pair, half2 scale) const {
    return as_half2(as_bits(scale) ^ (word(vectors[unit / 4], unit % 4) << (4 * piece + pair) & 0x80008000U));
  }

  template <typename Code>
  __device__ static void pack(Stored& stored, Code code) {
    store_words(stored, [&](int unit) {
      return word_of_fields(1, [&](int bit) { return code(unit, 2 * (15 - bit % 16) + bit / 16) == 0 ? 1U : 0U; });
    });
  }
};

/// TQ1_0 and PTQ1_0. A byte is a base-3 fraction of five digits, so multiplying by 3 moves the next one out of it.
/// Bytes 0 and 2 of word w hold the lane's pairs from 10 w on, and bytes 1 and 3 the next five.
struct Trits {
  static constexpr int kDigits = 5;

  struct Stored {
    uint4 vectors[3][kWarpSize];
    std::uint32_t last[kWarpSize];
  };

  uint4 vectors[3];
  std::uint32_t last;

  __device__ __forceinline__ void load(const Stored& stored) {
    last = __ldg(&stored.last[lane_id()]);
    load_vectors(vectors, stored.vectors);
  }

  __device__ __forceinline__ half2 weights(int unit, int piece, int pair, half2 scale) const {
    const int place = 16 * unit + 4 * piece + pair;
    const int index = place / (2 * kDigits);
    const std::uint32_t bytes = index < 12 ? word(vectors[index / 4 % 3], index % 4) : last;
    std::uint32_t tripled = 3 * __byte_perm(bytes, 0, place / kDigits % 2 == 0 ? 0x4240 : 0x4341);
#pragma unroll
    for (int digit = 1; digit < kDigits; ++digit) {
      if (digit <= place % kDigits) tripled = 3 * (tripled & 0x00FF00FFU);
    }
    // Where it lies, the digit counts ones in the mantissa of FP16 4.
    return __hmul2(__hsub2(as_half2(and_or(tripled, 0x03000300U, 0x44004400U)), __float2half2_rn(5)), scale);
  }

  template <typename Code>
  __device__ static void pack(Stored& stored, Code code) {
    const auto bytes = [&](int index) {
      return word_of_fields(8, [&](int byte) {
        std::uint32_t number = 0;
#pragma unroll 1
        for (int digit = 0; digit < kDigits; ++digit) {
          const int value = 2 * (kDigits * (2 * index + byte % 2) + digit) + byte / 2;
          const int unit = value / kUnitColumns;
          number = 3 * number + (unit < kRecordUnits ? code(unit, value % kUnitColumns) : 0);
        }
        return ceil_div(number * 256, 243U);
      });
    };
    store_words(stored.vectors, bytes);
    stored.last[lane_id()] = bytes(12);
  }
};

/// Weight = scale * level, with an FP16 scale for a slab's row, or in an extended record for each half of it. It is
/// packed from CodedSlabs.
template <typename Digits>
struct TernaryEncoding {
  static constexpr int kSlabs = 2;
  static constexpr bool kCompact = true;

  struct Record {
    typename Digits::Stored codes;
    std::uint32_t row_scales[2][kSlabRows];  ///< One for each slab. Only an extended record has the second halves'.
  };

  Digits digits;
  uint4 row_scales[2];  ///< For units 0 and 1 of each slab, and for units 2 and 3.

  template <typename Mma>
  __device__ __forceinline__ void load(const Record& record, const Alphabet& alphabet) {
#pragma unroll
    for (int i = 0; i < 2; ++i) row_scales[i] = Mma::load_row_words(record.row_scales[half_of<Mma>(2 * i, alphabet)]);
    digits.load(record.codes);
  }

  __device__ __forceinline__ uint4 decode(int unit, int piece, const Alphabet&) const {
    const int place = unit % kLaneUnits;
    const half2 scale = repeat_half(as_half2(word(row_scales[place / 2], place)), unit / kLaneUnits);
    const auto pair = [&](int index) { return as_bits(digits.weights(unit, piece, index, scale)); };
    return {pair(0), pair(1), pair(2), pair(3)};
  }

  template <typename Mma>
  __device__ static void pack(Record& record, const RecordSource& source) {
    const auto unit = [&](int index) { return CodedUnit::of<Mma>(source, index); };
    Digits::pack(record.codes, [&](int index, int i) -> std::uint32_t { return unit(index).codes[i]; });
    for (int i = 0; i < kLaneUnits; ++i) {
      record.row_scales[half_of<Mma>(i, source.alphabet)][Mma::unit_row(i)] =
          unit(i).scales->bits | unit(kLaneUnits + i).scales->bits * 0x10000U;
    }
  }

 private:
  template <typename Mma>
  __device__ __forceinline__ static int half_of(int unit, const Alphabet& alphabet) {
    return alphabet.extended ? Mma::unit_column(unit) / (kSlabColumns / 2) : 0;
  }
};

}  // namespace tandem::kernels::cuda
