// The ways in which model files store a row of weights.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace tandem {

/// The disk cache's fingerprints include these numbers, so new types go at the end.
enum class BlockType : std::uint8_t {
  kF32,
  kF16,
  kBF16,
  kQ8_0,
  kQ4_K,
  kQ5_K,
  kQ6_K,
  kQ4_0,
  kQ4_1,
  kQ5_0,
  kQ5_1,
  kQ2_K,
  kQ3_K,
  kIQ4_NL,
  kIQ4_XS,
  kIQ3_S,
  kIQ3_XXS,
  kIQ2_S,
  kIQ2_XS,
  kIQ2_XXS,
  kIQ1_M,
  kIQ1_S,
  kMXFP4,
  kNVFP4,
  kTQ1_0,
  kTQ2_0,
  kQ2_0,
  kPQ2_0,
  kPTQ1_0,

  // GGUF has none of these. The readers of other formats write them, from the file's codes and scales as they are.
  // Each starts with an FP32 scale. Codes u are unsigned, and their bits fill each byte from its lowest bit up.
  kInt4,      ///< 32 values: scale, 16 bytes of u. Weight = scale * (u - 8).
  kInt4Zero,  ///< 32 values: scale, FP32 zero, 16 bytes of u. Weight = scale * (u - zero).
  kInt5,      ///< 32 values: scale, 16 bytes of u's low 4 bits, 4 of its high bit. Weight = scale * (u - 16).
  kInt6,      ///< 32 values: scale, 16 bytes of u's low 4 bits, 8 of its high 2. Weight = scale * (u - 32).
  kFP8,       ///< 128 values: scale, 128 bytes of E4M3. Weight = scale * value.

  kQ1_0,  ///< GGUF's. 128 values: FP16 scale, 16 bytes of bits. Weight = scale if its bit is set, or else -scale.
};

struct BlockInfo {
  std::string_view name;
  int values;
  int bytes;
  int gguf_id = -1;
};

/// In the order of BlockType.
inline constexpr auto kBlockInfos = std::to_array<BlockInfo>({
    {"F32", 1, 4, 0},         {"F16", 1, 2, 1},       {"BF16", 1, 2, 30},       {"Q8_0", 32, 34, 8},
    {"Q4_K", 256, 144, 12},   {"Q5_K", 256, 176, 13}, {"Q6_K", 256, 210, 14},   {"Q4_0", 32, 18, 2},
    {"Q4_1", 32, 20, 3},      {"Q5_0", 32, 22, 6},    {"Q5_1", 32, 24, 7},      {"Q2_K", 256, 84, 10},
    {"Q3_K", 256, 110, 11},   {"IQ4_NL", 32, 18, 20}, {"IQ4_XS", 256, 136, 23}, {"IQ3_S", 256, 110, 21},
    {"IQ3_XXS", 256, 98, 18}, {"IQ2_S", 256, 82, 22}, {"IQ2_XS", 256, 74, 17},  {"IQ2_XXS", 256, 66, 16},
    {"IQ1_M", 256, 56, 29},   {"IQ1_S", 256, 50, 19}, {"MXFP4", 32, 17, 39},    {"NVFP4", 64, 36, 40},
    {"TQ1_0", 256, 54, 34},   {"TQ2_0", 256, 66, 35}, {"Q2_0", 64, 18, 42},     {"PQ2_0", 128, 34, 142},
    {"PTQ1_0", 128, 28, 143}, {"INT4", 32, 20},       {"INT4_ZERO", 32, 24},    {"INT5", 32, 24},
    {"INT6", 32, 28},         {"FP8", 128, 132},      {"Q1_0", 128, 18, 41},
});

inline constexpr auto kBlockTypes = [] {
  std::array<BlockType, kBlockInfos.size()> types{};
  for (std::size_t i = 0; i < types.size(); ++i) types[i] = static_cast<BlockType>(i);
  return types;
}();
static_assert(kBlockTypes.back() == BlockType::kQ1_0);

constexpr BlockInfo block_info(BlockType type) { return kBlockInfos[static_cast<std::size_t>(type)]; }

/// The bytes that hold `values` weights, a whole number of blocks.
constexpr std::size_t stored_bytes(BlockType type, std::size_t values) {
  const BlockInfo info = block_info(type);
  return values / info.values * info.bytes;
}

/// Decodes whole blocks exactly. `blocks` needs no alignment.
void decode_blocks(BlockType type, const std::byte* blocks, std::span<float> values);

}  // namespace tandem
