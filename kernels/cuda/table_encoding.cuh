// The encoding of the IQ types and Q3_K.
#pragma once

#include "kernels/cuda/coded_encodings.cuh"

namespace tandem::kernels::cuda {

/// Indices into the alphabet's table. A word holds a piece, in order.
struct TableLevels {
  static constexpr bool kShortGroups = true;
  static constexpr bool kOffsets = false;
  using Stored = uint4[8][kWarpSize];

  uint4 vectors[8];

  __device__ __forceinline__ void load(const Stored& stored) { load_vectors(vectors, stored); }

  /// The levels plus 128, as the bits of subnormal numbers, which count in 2^-24.
  __device__ __forceinline__ half2 biased_level(int unit, int piece, int pair, const Alphabet& alphabet) const {
    const std::uint32_t indices = word(vectors[unit], piece) >> (pair / 2 * 16);
    const std::uint32_t negative = look_up(alphabet.magnitudes[0], alphabet.magnitudes[1], indices);
    const std::uint32_t positive = look_up(alphabet.magnitudes[2], alphabet.magnitudes[3], indices ^ 0x8888U);
    return as_half2(__byte_perm(0x80808080U + positive - negative, 0, pair % 2 == 0 ? 0x4140 : 0x4342));
  }

  template <typename Code>
  __device__ static void pack(Stored& stored, Code code) {
    store_words(stored, [&](int index) {
      std::uint32_t bits = 0;
      for (int i = 0; i < kPieceColumns; ++i) bits |= code(index / 4, index % 4 * kPieceColumns + i) << (4 * i);
      return bits;
    });
  }

 private:
  /// For each of four nibbles, that byte of eight. From 8 on, prmt gives a byte's sign instead, and so here 0.
  __device__ __forceinline__ static std::uint32_t look_up(std::uint32_t low, std::uint32_t high,
                                                          std::uint32_t nibbles) {
    std::uint32_t bytes;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(nibbles));
    return bytes;
  }
};

/// Decodes to 2^-24 times the weights. The bias is a power of two, so its product with a scale is exact, and one
/// fused multiply-add both removes it and scales.
struct TableEncoding : GroupedEncoding<TableLevels> {
  __device__ __forceinline__ uint4 decode(int unit, int piece, const Alphabet& alphabet) const {
    const half2 two = as_half2(alphabet.extended ? word(factors[piece / 2], unit / 2) : word(factors[0], unit / 2));
    const half2 scale = unit % 2 == 0 ? __low2half2(two) : __high2half2(two);
    const half2 offset = __hmul2(scale, __float2half2_rn(-0x1p-17F));
    const auto pair = [&](int index) {
      return as_bits(__hfma2(levels.biased_level(unit, piece, index, alphabet), scale, offset));
    };
    return {pair(0), pair(1), pair(2), pair(3)};
  }
};

}  // namespace tandem::kernels::cuda
