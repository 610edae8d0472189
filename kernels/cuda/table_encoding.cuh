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

  /// Four levels of a piece, plus 128, a byte each. The magnitudes are under 128, so the wrong half's lookup gives 0.
  __device__ __forceinline__ std::uint32_t biased_levels(int unit, int piece, int half,
                                                         const Alphabet& alphabet) const {
    const std::uint32_t indices = word(vectors[unit], piece) >> (16 * half);
    const std::uint32_t negative = permute(alphabet.magnitudes[0], alphabet.magnitudes[1], indices);
    const std::uint32_t positive = permute(alphabet.magnitudes[2], alphabet.magnitudes[3], indices ^ 0x8888U);
    return 0x80808080U + positive - negative;
  }

  template <typename Code>
  __device__ static void pack(Stored& stored, Code code) {
    store_words(stored, [&](int index) {
      std::uint32_t bits = 0;
      for (int i = 0; i < kPieceColumns; ++i) bits |= code(index / 4, index % 4 * kPieceColumns + i) << (4 * i);
      return bits;
    });
  }
};

/// 2^-24 times a piece's weights, from its levels plus 128, a byte each. They are read as subnormal numbers. The bias
/// is a power of two, so its product with a scale is exact, and one fused multiply-add both removes it and scales.
__device__ __forceinline__ uint4 scale_levels(std::uint32_t first, std::uint32_t second, half2 scale) {
  const half2 offset = __hmul2(scale, __float2half2_rn(-0x1p-17F));
  const auto pair = [&](std::uint32_t bytes, std::uint32_t which) {
    return as_bits(__hfma2(as_half2(__byte_perm(bytes, 0, which)), scale, offset));
  };
  return {pair(first, 0x4140), pair(first, 0x4342), pair(second, 0x4140), pair(second, 0x4342)};
}

struct TableEncoding : GroupedEncoding<TableLevels> {
  __device__ __forceinline__ uint4 decode(int unit, int piece, const Alphabet& alphabet) const {
    const half2 two = as_half2(alphabet.extended ? word(factors[piece / 2], unit / 2) : word(factors[0], unit / 2));
    return scale_levels(levels.biased_levels(unit, piece, 0, alphabet), levels.biased_levels(unit, piece, 1, alphabet),
                        repeat_half(two, unit % 2));
  }
};

}  // namespace tandem::kernels::cuda
