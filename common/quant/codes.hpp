// What the block types share, beneath their ways of packing bits: weight = scale * level(code) + offset.
// Floating-point types, Q8_0, Q4_K, Q5_K and Q6_K are decoded straight from their blocks, and have no such form.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "common/quant/blocks.hpp"

namespace tandem {

enum class CodeKind : std::uint8_t {
  kInteger,  ///< The level is the code less `zero`.
  kTable,    ///< The level is `table[code]`.
  kE2M1,
  kE4M3,
};

struct Coding {
  CodeKind kind = CodeKind::kInteger;
  int bits = 4;
  int zero = 0;
  bool short_groups = false;  ///< Each CodeGroup has its own scale and offset. Otherwise pairs share theirs.
  bool offsets = false;       ///< Otherwise they are 0.
  /// The first eight are from -127 to 0, and the others from 0 to 127.
  std::array<std::int8_t, 16> table{};
};

[[nodiscard]] std::optional<Coding> coding_of(BlockType type);

using Levels = std::array<float, 256>;  ///< By code.
[[nodiscard]] Levels levels_of(const Coding& coding);

inline constexpr std::size_t kCodeGroupValues = 16;

struct CodeGroup {
  std::array<std::uint8_t, kCodeGroupValues> codes;
  float scale;
  float offset;
};

/// Unpacks whole blocks of a type that has a Coding. `blocks` needs no alignment.
void unpack_blocks(BlockType type, const std::byte* blocks, std::span<CodeGroup> groups);

/// decode_blocks() for such a type.
void decode_coded_blocks(BlockType type, const std::byte* blocks, std::span<float> values);

}  // namespace tandem
