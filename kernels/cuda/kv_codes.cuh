// The ways to store keys and values (KvType), a piece of 8 columns at a time.
//
//   encode(x)               A whole warp turns a vector, which is within FP16's range, into codes and scales.
//   put(piece, column, code)  Changes one code of a piece in memory, while other blocks may change the others.
//   decode(piece, scales)   Gives 8 FP16 values. `scales` holds a factor for each.
#pragma once

#include "kernels/attention.hpp"
#include "kernels/cuda/head.cuh"

namespace tandem::kernels::cuda {

/// A lane's dimensions, and the scale of the group that they are in.
struct Encoded {
  std::uint32_t codes[kLaneDims];
  half scale;
};

/// The largest scale whose product with 127 is still a finite FP16 number.
inline constexpr float kLargestByteScale = 515.5F;

template <int kGroup, typename Combine>
__device__ __forceinline__ float reduce_group(const Dims& x, Combine combine) {
  float result = x[0];
#pragma unroll
  for (int i = 1; i < kLaneDims; ++i) result = combine(result, x[i]);
  return warp_reduce<1, kGroup / kLaneDims>(result, combine);
}

struct LargestMagnitude {
  __device__ float operator()(float a, float b) const { return fmaxf(fabsf(a), fabsf(b)); }
};

__device__ __forceinline__ float divisor_of(half scale) { return __half2float(scale) != 0 ? __half2float(scale) : 1; }

struct Halves {
  using Piece = uint4;
  static constexpr int kGroup = kKvGroup;

  __device__ static Encoded encode(const Dims& x) {
    Encoded encoded{};
#pragma unroll
    for (int i = 0; i < kLaneDims; ++i) encoded.codes[i] = __half_as_ushort(__float2half_rn(x[i]));
    return encoded;
  }

  __device__ static void put(Piece& piece, int column, std::uint32_t code) {
    reinterpret_cast<std::uint16_t*>(&piece)[column] = code;
  }

  /// Having no scales, they take masks instead.
  __device__ __forceinline__ static uint4 decode(const Piece& piece, const uint4& masks) {
    return {piece.x & masks.x, piece.y & masks.y, piece.z & masks.z, piece.w & masks.w};
  }
};

/// Stored plus 128.
struct Bytes {
  using Piece = uint2;
  static constexpr int kGroup = kKvGroup;

  __device__ static Encoded encode(const Dims& x) {
    Encoded encoded;
    encoded.scale = __float2half_rn(fminf(reduce_group<kGroup>(x, LargestMagnitude{}) / 127, kLargestByteScale));
#pragma unroll
    for (int i = 0; i < kLaneDims; ++i) {
      encoded.codes[i] = 128 + max(-127, min(127, __float2int_rn(x[i] / divisor_of(encoded.scale))));
    }
    return encoded;
  }

  __device__ static void put(Piece& piece, int column, std::uint32_t code) {
    reinterpret_cast<std::uint8_t*>(&piece)[column] = code;
  }

  __device__ __forceinline__ static uint4 decode(const Piece& piece, const uint4& scales) {
    return scale_biased_bytes(piece.x, piece.y, scales);
  }
};

/// For values. Stored plus 8, with the even columns in a word's low half and the odd ones in its high half.
struct Nibbles {
  using Piece = std::uint32_t;
  static constexpr int kGroup = kValue4Group;

  __device__ static Encoded encode(const Dims& x) {
    const float largest = reduce_group<kGroup>(x, LargestMagnitude{});
    Encoded encoded;
    encoded.scale = __float2half_rn(largest / (reduce_group<kGroup>(x, Max{}) == largest ? -8 : 8));
#pragma unroll
    for (int i = 0; i < kLaneDims; ++i) {
      encoded.codes[i] = 8 + max(-8, min(7, __float2int_rn(x[i] / divisor_of(encoded.scale))));
    }
    return encoded;
  }

  /// Nobody else changes this nibble, so it may be read first and flipped afterwards.
  __device__ static void put(Piece& piece, int column, std::uint32_t code) {
    const int shift = column % 2 * 16 + column / 2 * 4;
    atomicXor(&piece, (__ldcg(&piece) ^ code << shift) & 15U << shift);
  }

  __device__ __forceinline__ static uint4 decode(Piece piece, const uint4& scales) {
    // Under the byte 0x64, a low nibble n reads as the FP16 number 1024 + n. Under 0x54, a high one reads as 64 + n.
    const auto pair = [](std::uint32_t bits, float offset, std::uint32_t scale) {
      return as_bits(__hmul2(__hsub2(as_half2(bits), __float2half2_rn(offset + 8)), as_half2(scale)));
    };
    const auto low = [&](Piece bits, std::uint32_t scale) {
      return pair((bits & 0x000F000FU) | 0x64006400U, 1024, scale);
    };
    const auto high = [&](Piece bits, std::uint32_t scale) {
      return pair((bits & 0x00F000F0U) | 0x54005400U, 64, scale);
    };
    return {low(piece, scales.x), high(piece, scales.y), low(piece >> 8U, scales.z), high(piece >> 8U, scales.w)};
  }
};

/// For keys: indices into key_levels().
struct Levels {
  using Piece = std::uint32_t;
  static constexpr int kGroup = kKvGroup;

  __device__ static Encoded encode(const Dims& x) {
    constexpr std::array kLevels = key_levels();
    const float squares = warp_reduce<1, kGroup / kLaneDims>(x.sum_of_squares(), Sum{});
    const float unit = sqrtf(squares / kGroup) / kLevelsPerRms;
    Encoded encoded{};
    Dims products;
#pragma unroll
    for (int i = 0; i < kLaneDims; ++i) {
      float level = kLevels[0];
#pragma unroll
      for (int j = 1; j < 16; ++j) {
        if (2 * x[i] > unit * (kLevels[j - 1] + kLevels[j])) encoded.codes[i] = j, level = kLevels[j];
      }
      products[i] = __fmul_rn(x[i], level);
    }
    const float product = reduce_group<kGroup>(products, Sum{});
    encoded.scale = __float2half_rn(squares == 0 ? 0 : fminf(squares / product, kLargestByteScale));
    return encoded;
  }

  __device__ __forceinline__ static uint4 decode(Piece piece, const uint4& scales) {
    return scale_biased_bytes(look_up(piece), look_up(piece >> 16U), scales);
  }

 private:
  /// Four levels, as bytes plus 128.
  static constexpr std::uint32_t table_word(int index) {
    std::uint32_t bytes = 0;
    for (int i = 0; i < 4; ++i) bytes |= static_cast<std::uint32_t>(key_levels()[4 * index + i] + 128) << (8 * i);
    return bytes;
  }

  /// The levels of the four low nibbles. A permute indexes eight bytes, so a third one chooses between the halves.
  __device__ __forceinline__ static std::uint32_t look_up(std::uint32_t codes) {
    constexpr uint4 kTable{table_word(0), table_word(1), table_word(2), table_word(3)};
    return __byte_perm(__byte_perm(kTable.x, kTable.y, codes & 0x7777U),
                       __byte_perm(kTable.z, kTable.w, codes & 0x7777U), 0x3210U | (codes >> 1U & 0x4444U));
  }
};

/// A lane's codes as one piece, the first in its lowest bits.
template <typename Codes>
__device__ __forceinline__ typename Codes::Piece pack(const Encoded& encoded) {
  using Piece = typename Codes::Piece;
  constexpr int kBits = sizeof(Piece);
  alignas(Piece) std::uint32_t words[sizeof(Piece) / 4] = {};
#pragma unroll
  for (int i = 0; i < kLaneDims; ++i) words[i * kBits / 32] |= encoded.codes[i] << (i * kBits % 32);
  return reinterpret_cast<const Piece&>(words);
}

/// Piece `index` of some vectors in registers.
template <typename Codes>
__device__ __forceinline__ typename Codes::Piece piece_of(const uint4* vectors, int index) {
  if constexpr (sizeof(typename Codes::Piece) == 16) {
    return vectors[index];
  } else if constexpr (sizeof(typename Codes::Piece) == 8) {
    return {word(vectors[index / 2], index % 2 * 2), word(vectors[index / 2], index % 2 * 2 + 1)};
  } else {
    return word(vectors[0], index);
  }
}

}  // namespace tandem::kernels::cuda
