// Weights for benchmarks and tests.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "common/quant/blocks.hpp"

namespace tandem {

/// Blocks of `values` random weights that are centred on 0, or nearly. `next_size()` is asked for each block's root
/// mean square, which it gets roughly.
std::vector<std::byte> random_blocks(BlockType type, std::size_t values, const std::function<float()>& next_size);

}  // namespace tandem
