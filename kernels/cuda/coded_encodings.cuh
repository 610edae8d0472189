// What the encodings (encodings.cuh) of the types that have a Coding share, and those of integers. They are packed from
// CodedSlabs, so none knows a file's layout. Each decodes to a multiple of the weights, which the row's scale corrects.
#pragma once

#include "kernels/cuda/encodings.cuh"

namespace tandem::kernels::cuda {

/// A unit's part of the CodedSlabs that a record is packed from.
struct CodedUnit {
  const std::uint8_t* codes;
  const Half* scales;  ///< Of its two halves.
  const Half* offsets;

  template <typename Mma>
  __device__ static CodedUnit of(const RecordSource& source, int unit) {
    const CodedSlab& slab = reinterpret_cast<const CodedSlab*>(source.row_of<Mma>(unit))[unit / kLaneUnits];
    const int column = Mma::unit_column(unit % kLaneUnits);
    const int group = column / (kUnitColumns / 2);
    return {slab.codes + column, slab.scales + group, slab.offsets + group};
  }
};

/// Writes this lane's vectors, given a function from each word's index to its bits.
template <int kVectors, typename Word>
__device__ void store_words(uint4 (&stored)[kVectors][kWarpSize], Word bits) {
#pragma unroll 1
  for (int i = 0; i < 4 * kVectors; ++i) reinterpret_cast<std::uint32_t*>(&stored[i / 4][lane_id()])[i % 4] = bits(i);
}

template <int kVectors>
__device__ __forceinline__ void load_vectors(uint4 (&vectors)[kVectors], const uint4 (&stored)[kVectors][kWarpSize]) {
#pragma unroll
  for (int i = 0; i < kVectors; ++i) vectors[i] = load_streaming(&stored[i][lane_id()]);
}

// The levels of a GroupedEncoding, for the eight units of two slabs. level() gives values 2 * pair and 2 * pair + 1 of
// a piece, exactly.

template <int kBits>
struct IntegerLevels : Codes<kBits> {
  static constexpr bool kShortGroups = false;
  static constexpr bool kOffsets = true;

  __device__ __forceinline__ half2 level(int unit, int piece, int pair, const Alphabet& alphabet) const {
    return this->decode(unit, piece, pair, alphabet.zero);
  }
};

/// A word holds two pieces: its pair i at bits 2 i and 16 + 2 i.
template <>
struct IntegerLevels<2> {
  static constexpr bool kShortGroups = true;
  static constexpr bool kOffsets = true;
  using Stored = uint4[4][kWarpSize];

  uint4 vectors[4];

  __device__ __forceinline__ void load(const Stored& stored) { load_vectors(vectors, stored); }

  __device__ __forceinline__ half2 level(int unit, int piece, int pair, const Alphabet& alphabet) const {
    // Where it lies, a code counts ones in the mantissa of FP16 1024, 256, 64 or 16.
    const std::uint32_t codes = word(vectors[unit / 2], unit % 2 * 2 + piece / 2) >> (piece % 2 * 8);
    const std::uint32_t bits = and_or(codes, 0x00030003U << (2 * pair), 0x64006400U - 0x08000800U * pair);
    return __hsub2(as_half2(bits), __float2half2_rn(static_cast<float>(1024 >> (2 * pair)) + alphabet.zero));
  }

  template <typename Code>
  __device__ static void pack(Stored& stored, Code code) {
    store_words(stored, [&](int index) {
      std::uint32_t bits = 0;
      for (int i = 0; i < 16; ++i) bits |= code(index / 2, index % 2 * 16 + i) << (i % 2 * 16 + i / 2 * 2);
      return bits;
    });
  }
};

/// Weight = scale * level, with an FP16 scale for a unit. An extended record adds what else its Levels allow: a scale
/// of its own for the unit's second half, and an offset beside each scale. Other records end before those.
template <typename Levels>
struct GroupedEncoding {
  static constexpr int kSlabs = 2;
  static constexpr int kGroups = Levels::kShortGroups ? 2 : 1;
  static constexpr int kFactors = kGroups * (Levels::kOffsets ? 2 : 1);
  static constexpr int kExtensionBytes = (kFactors - 1) * kWarpSize * sizeof(uint4);

  struct Record {
    typename Levels::Stored codes;
    uint4 factors[kFactors][kWarpSize];  ///< The scales of each group, then the offsets; 16 bits for each unit.
  };

  Levels levels;
  uint4 factors[kFactors];

  template <typename Mma>
  __device__ __forceinline__ void load(const Record& record, const Alphabet& alphabet) {
#pragma unroll
    for (int i = 0; i < kFactors; ++i) {
      factors[i] = i == 0 || alphabet.extended ? load_streaming(&record.factors[i][lane_id()]) : uint4{};
    }
    levels.load(record.codes);
  }

  __device__ __forceinline__ uint4 decode(int unit, int piece, const Alphabet& alphabet) const {
    const int group = piece * kGroups / kUnitPieces;
    const auto of_unit = [&](std::uint32_t two) { return repeat_half(as_half2(two), unit % 2); };
    const half2 scale = of_unit(alphabet.extended ? word(factors[group], unit / 2) : word(factors[0], unit / 2));
    const half2 offset = of_unit(word(factors[kGroups + group], unit / 2));
    const auto pair = [&](int index) {
      return as_bits(__hfma2(levels.level(unit, piece, index, alphabet), scale, offset));
    };
    return {pair(0), pair(1), pair(2), pair(3)};
  }

  template <typename Mma>
  __device__ static void pack(Record& record, const RecordSource& source) {
    Levels::pack(record.codes,
                 [&](int unit, int i) -> std::uint32_t { return CodedUnit::of<Mma>(source, unit).codes[i]; });
#pragma unroll 1
    for (int unit = 0; unit < kSlabs * kLaneUnits; ++unit) {
      const CodedUnit from = CodedUnit::of<Mma>(source, unit);
      for (int i = 0; i < (source.alphabet.extended ? kFactors : 1); ++i) {
        reinterpret_cast<Half*>(&record.factors[i][lane_id()])[unit] =
            i < kGroups ? from.scales[i] : from.offsets[i - kGroups];
      }
    }
  }
};

}  // namespace tandem::kernels::cuda
