// The ways in which model files store a row of weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace tandem {

enum class BlockType : std::uint8_t { kF32, kF16, kBF16, kQ8_0, kQ4_K, kQ5_K, kQ6_K };

struct BlockInfo {
  std::string_view name;
  int values;
  int bytes;
};

constexpr BlockInfo block_info(BlockType type) {
  switch (type) {
    case BlockType::kF32:
      return {"F32", 1, 4};
    case BlockType::kF16:
      return {"F16", 1, 2};
    case BlockType::kBF16:
      return {"BF16", 1, 2};
    case BlockType::kQ8_0:
      return {"Q8_0", 32, 34};
    case BlockType::kQ4_K:
      return {"Q4_K", 256, 144};
    case BlockType::kQ5_K:
      return {"Q5_K", 256, 176};
    case BlockType::kQ6_K:
      return {"Q6_K", 256, 210};
  }
  return {"unknown", 1, 0};
}

/// The bytes that hold `values` weights, a whole number of blocks.
constexpr std::size_t stored_bytes(BlockType type, std::size_t values) {
  const BlockInfo info = block_info(type);
  return values / info.values * info.bytes;
}

/// Decodes whole blocks exactly. `blocks` needs no alignment.
void decode_blocks(BlockType type, const std::byte* blocks, std::span<float> values);

}  // namespace tandem
