#include "common/quant/blocks.hpp"

#include <array>
#include <bit>
#include <cstring>

#include "common/half.hpp"
#include "common/quant/codes.hpp"

// The CPU backend spends much of its time here. Each inner loop has a fixed length and unit stride, so that the
// compiler vectorizes it, once for AVX2 and once for any x86-64. `unroll 1` keeps a short loop whole, or else the loop
// around it would be vectorized, by shuffles. ThreadSanitizer crashes in the code that picks a clone.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define TANDEM_VECTORIZED __attribute__((target_clones("avx2", "default"), flatten))
#else
#define TANDEM_VECTORIZED
#endif

namespace tandem {
namespace {

static_assert(std::endian::native == std::endian::little, "Model files are little-endian.");

constexpr std::size_t kGroup = 32;  ///< Values that share a scale in Q8_0, Q4_K and Q5_K.

/// A number at any address. Blocks are made of these and of bytes, so they are read where they lie.
template <typename T>
struct Unaligned {
  std::array<std::byte, sizeof(T)> bytes;

  [[nodiscard]] T get() const {
    T value;
    std::memcpy(&value, bytes.data(), sizeof(T));
    return value;
  }
};

/// The 6-bit scales and minimums of a K-quant's eight groups, in units of `scale` and `minimum`.
struct GroupScales {
  Unaligned<Half> scale;
  Unaligned<Half> minimum;
  std::array<std::uint8_t, 12> packed;

  /// Weight = step * code - offset.
  [[nodiscard]] float step(std::size_t group) const {
    const int units = group < 4 ? packed[group] & 63 : (packed[group + 4] & 15) | (packed[group - 4] >> 6 << 4);
    return to_float(scale.get()) * static_cast<float>(units);
  }
  [[nodiscard]] float offset(std::size_t group) const {
    const int units = group < 4 ? packed[group + 4] & 63 : (packed[group + 4] >> 4) | (packed[group] >> 6 << 4);
    return to_float(minimum.get()) * static_cast<float>(units);
  }
};

struct F32Block {
  Unaligned<float> value;
  void decode(float* __restrict out) const { *out = value.get(); }
};

struct F16Block {
  Unaligned<Half> value;
  void decode(float* __restrict out) const { *out = to_float(value.get()); }
};

struct BF16Block {
  Unaligned<std::uint16_t> high_bits;
  void decode(float* __restrict out) const {
    *out = std::bit_cast<float>(static_cast<std::uint32_t>(high_bits.get()) << 16U);
  }
};

struct Q8Block {
  Unaligned<Half> scale;
  std::array<std::int8_t, kGroup> codes;

  void decode(float* __restrict out) const {
    const float step = to_float(scale.get());
#pragma GCC unroll 1
    for (std::size_t i = 0; i < kGroup; ++i) out[i] = step * static_cast<float>(codes[i]);
  }
};

struct Q4KBlock {
  GroupScales scales;
  std::array<std::uint8_t, 128> nibbles;  ///< Each run of 32 bytes holds an even group low and an odd group high.

  void decode(float* __restrict out) const {
#pragma GCC unroll 8
    for (std::size_t group = 0; group < 8; ++group) {
      const float step = scales.step(group);
      const float offset = scales.offset(group);
      for (std::size_t i = 0; i < kGroup; ++i) {
        const int code = (nibbles[group / 2 * kGroup + i] >> (group % 2 * 4)) & 15;
        out[group * kGroup + i] = step * static_cast<float>(code) - offset;
      }
    }
  }
};

struct Q5KBlock {
  GroupScales scales;
  std::array<std::uint8_t, kGroup> high_bits;  ///< Bit g of each byte belongs to group g.
  std::array<std::uint8_t, 128> nibbles;       ///< As in Q4_K.

  void decode(float* __restrict out) const {
#pragma GCC unroll 8
    for (std::size_t group = 0; group < 8; ++group) {
      const float step = scales.step(group);
      const float offset = scales.offset(group);
      for (std::size_t i = 0; i < kGroup; ++i) {
        const int low = (nibbles[group / 2 * kGroup + i] >> (group % 2 * 4)) & 15;
        const int high = (high_bits[i] >> group) & 1;
        out[group * kGroup + i] = step * static_cast<float>(low | high << 4) - offset;
      }
    }
  }
};

/// Each half of the block has 64 bytes of nibbles (low ones first) and 32 bytes of four bit pairs.
struct Q6KBlock {
  std::array<std::uint8_t, 128> nibbles;
  std::array<std::uint8_t, 64> bit_pairs;
  std::array<std::int8_t, 16> group_scales;  ///< One per 16 values.
  Unaligned<Half> scale;

  void decode(float* __restrict out) const {
    std::array<std::int8_t, 256> codes;
#pragma GCC unroll 8
    for (std::size_t run = 0; run < 8; ++run) {
      const std::size_t half = run / 4;
      for (std::size_t i = 0; i < 32; ++i) {
        const int low = (nibbles[half * 64 + run % 2 * 32 + i] >> (run % 4 / 2 * 4)) & 15;
        const int high = (bit_pairs[half * 32 + i] >> (run % 4 * 2)) & 3;
        codes[run * 32 + i] = static_cast<std::int8_t>((low | high << 4) - 32);
      }
    }
    const float unit = to_float(scale.get());
    for (std::size_t group = 0; group < 16; ++group) {
      const float step = unit * static_cast<float>(group_scales[group]);
#pragma GCC unroll 1
      for (std::size_t i = 0; i < 16; ++i) out[group * 16 + i] = step * static_cast<float>(codes[group * 16 + i]);
    }
  }
};

template <BlockType kType, typename Block>
void decode_all(const std::byte* blocks, std::span<float> values) {
  constexpr std::size_t kValues = block_info(kType).values;
  static_assert(sizeof(Block) == block_info(kType).bytes);
  const auto* stored = reinterpret_cast<const Block*>(blocks);
  for (std::size_t i = 0; i < values.size() / kValues; ++i) stored[i].decode(values.data() + i * kValues);
}

}  // namespace

TANDEM_VECTORIZED void decode_blocks(BlockType type, const std::byte* blocks, std::span<float> values) {
  switch (type) {
    case BlockType::kF32:
      return decode_all<BlockType::kF32, F32Block>(blocks, values);
    case BlockType::kF16:
      return decode_all<BlockType::kF16, F16Block>(blocks, values);
    case BlockType::kBF16:
      return decode_all<BlockType::kBF16, BF16Block>(blocks, values);
    case BlockType::kQ8_0:
      return decode_all<BlockType::kQ8_0, Q8Block>(blocks, values);
    case BlockType::kQ4_K:
      return decode_all<BlockType::kQ4_K, Q4KBlock>(blocks, values);
    case BlockType::kQ5_K:
      return decode_all<BlockType::kQ5_K, Q5KBlock>(blocks, values);
    case BlockType::kQ6_K:
      return decode_all<BlockType::kQ6_K, Q6KBlock>(blocks, values);
    default:
      return decode_coded_blocks(type, blocks, values);
  }
}

}  // namespace tandem
