#pragma once

#include <cstddef>

#include "common/quant/blocks.hpp"

namespace tandem {

/// What `values` weights take in the GPU's encoding for `type`, without the padding and the scale of each row. It lets
/// the coordinator plan for cards that are not there.
std::size_t gpu_bytes(BlockType type, std::size_t values);

}  // namespace tandem
