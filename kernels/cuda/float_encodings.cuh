// The encodings of floats of 4 and 8 bits, which are decoded by moving their bits.
#pragma once

#include "kernels/cuda/coded_encodings.cuh"

namespace tandem::kernels::cuda {

/// NVFP4 and MXFP4. An E2M1 code's bits, put at the top of an FP16 mantissa and the bottom of its exponent, read as
/// 2^-14 times its value. A scale for 16 values is the 8 bits after an FP16 number's sign, which hold E4M3 exactly.
struct Fp4Encoding {
  static constexpr int kSlabs = 2;

  struct Record {
    /// Each half of a word has one value of each pair of a piece. The signs are at bits 15, 12, 14 and 13, and the
    /// magnitudes at 9, 6, 3 and 0.
    uint4 codes[8][kWarpSize];
    uint4 scales[1][kWarpSize];  ///< A word has those of two units' first halves, then those of their second halves.
  };

  uint4 codes[8];
  uint4 scales[1];

  template <typename Mma>
  __device__ __forceinline__ void load(const Record& record, const Alphabet&) {
    load_vectors(scales, record.scales);
    load_vectors(codes, record.codes);
  }

  __device__ __forceinline__ uint4 decode(int unit, int piece, const Alphabet&) const {
    const std::uint32_t four = word(scales[0], unit / 2);
    const half2 both = as_half2((unit % 2 == 0 ? four << 7U : four >> 1U) & 0x7F807F80U);
    const half2 scale = piece < 2 ? __low2half2(both) : __high2half2(both);
    const auto scaled = [&](std::uint32_t bits) { return as_bits(__hmul2(as_half2(bits & 0x8E008E00U), scale)); };
    // One multiplication shifts a sign and a magnitude by different amounts.
    const std::uint32_t bits = word(codes[unit], piece);
    return {scaled(bits), scaled(bits << 3U), scaled((bits & 0x40384038U) * (2 + 64)),
            scaled((bits & 0x20072007U) * (4 + 512))};
  }

  template <typename Mma>
  __device__ static void pack(Record& record, const RecordSource& source) {
    store_words(record.codes, [&](int index) {
      const std::uint8_t* from = CodedUnit::of<Mma>(source, index / 4).codes + index % 4 * kPieceColumns;
      std::uint32_t bits = 0;
      for (int i = 0; i < kPieceColumns; ++i) {
        const int pair = i / 2;
        const int sign_bit = pair == 0 ? 15 : pair == 1 ? 12 : 16 - pair;
        bits |= ((from[i] & 7U) << (9 - 3 * pair) | (from[i] >> 3U & 1U) << sign_bit) << (i % 2 * 16);
      }
      return bits;
    });
    store_words(record.scales, [&](int index) {
      std::uint32_t bits = 0;
      for (int i = 0; i < 4; ++i) {
        bits |= (CodedUnit::of<Mma>(source, 2 * index + i % 2).scales[i / 2].bits >> 7U & 255U) << (8 * i);
      }
      return bits;
    });
  }
};

/// An E4M3 code's bits, put into FP16 likewise, read as 2^-8 times its value. A slab's row has one FP16 scale.
struct Fp8Encoding {
  static constexpr int kSlabs = 1;

  struct Record {
    /// Each half of a word has one value of each of two pairs. The signs are at bits 15 and 14, and the magnitudes at 7
    /// and 0.
    uint4 codes[8][kWarpSize];
    std::uint32_t row_scales[kSlabRows];  ///< Each twice.
  };

  uint4 codes[8];
  uint4 row_scales;

  template <typename Mma>
  __device__ __forceinline__ void load(const Record& record, const Alphabet&) {
    row_scales = Mma::load_row_words(record.row_scales);
    load_vectors(codes, record.codes);
  }

  __device__ __forceinline__ uint4 decode(int unit, int piece, const Alphabet&) const {
    const auto pair = [&](int index) {
      const std::uint32_t both = word(codes[2 * unit + piece / 2], piece % 2 * 2 + index / 2);
      const std::uint32_t bits =
          index % 2 == 0 ? both & 0xBF80BF80U : and_or(both << 7U, 0x3F803F80U, both << 1U & 0x80008000U);
      return as_bits(__hmul2(as_half2(bits), as_half2(word(row_scales, unit))));
    };
    return {pair(0), pair(1), pair(2), pair(3)};
  }

  template <typename Mma>
  __device__ static void pack(Record& record, const RecordSource& source) {
    store_words(record.codes, [&](int index) {
      const std::uint8_t* from = CodedUnit::of<Mma>(source, index / 8).codes + index % 8 * 4;
      std::uint32_t bits = 0;
      for (int i = 0; i < 4; ++i) {
        bits |= ((from[i] & 127U) << (i < 2 ? 7 : 0) | (from[i] >> 7U & 1U) << (15 - i / 2)) << (i % 2 * 16);
      }
      return bits;
    });
    for (int unit = 0; unit < kLaneUnits; ++unit) {
      record.row_scales[Mma::unit_row(unit)] = CodedUnit::of<Mma>(source, unit).scales[0].bits * 0x00010001U;
    }
  }
};

}  // namespace tandem::kernels::cuda
