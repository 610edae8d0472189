// Rounds weights to blocks, with no calibration data.
#pragma once

#include <cstddef>
#include <span>

#include "common/quant/blocks.hpp"

namespace tandem {

inline constexpr int kQuantizeMultiple = 256;

/// Writes `values`, a multiple of kQuantizeMultiple in number, as Q4_K, Q6_K or Q8_0. `blocks` needs no alignment.
void quantize_blocks(BlockType type, std::span<const float> values, std::byte* blocks);

}  // namespace tandem
