// IQ1, IQ2, IQ3, Q2_K and Q3_K, one step closer to the file than their codes (codes.hpp): scales are still small
// integers times a block's unit, and runs of values are still indices. The GPU's compact encodings keep both that way.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "common/quant/codes.hpp"

namespace tandem {

/// Weight = unit * scale * level(code) + offset_unit * offset, with a scale and an offset for each 16 values.
struct FactoredBlock {
  static constexpr int kValues = 256;

  float unit;  ///< Both are an FP16 number times a power of two.
  float offset_unit;
  std::array<std::int8_t, 16> scales;  ///< Odd, and from 1 to 31, in the IQ types.
  std::array<std::uint8_t, 16> offsets;
  std::array<std::uint16_t, 64> indices;  ///< One for each run, as run_codes() takes them.
  std::array<std::uint8_t, 32> signs;     ///< A bit for each value. A set one flips bit 3 of its code, which negates.
};

struct Factoring {
  int run_values = 8;  ///< Or 4.
  int index_bits = 8;
  bool signs = true;  ///< Otherwise they are 0.

  /// Otherwise an index is the run's four codes.
  [[nodiscard]] constexpr bool has_grid() const { return index_bits < 16; }
};

[[nodiscard]] std::optional<Factoring> factoring_of(BlockType type);

/// The codes of a run before its signs apply, a nibble each, the first lowest.
[[nodiscard]] std::uint32_t run_codes(BlockType type, unsigned index);

/// Takes apart whole blocks of a type that has a Factoring. `blocks` needs no alignment.
void factor_blocks(BlockType type, const std::byte* blocks, std::span<FactoredBlock> out);

/// unpack_blocks() for such a type.
void unpack_factored_blocks(BlockType type, const std::byte* blocks, std::span<CodeGroup> groups);

}  // namespace tandem
