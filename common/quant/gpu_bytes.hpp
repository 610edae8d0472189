#pragma once

#include <cstddef>

#include "common/quant/blocks.hpp"

namespace tandem {

/// Whether the GPU has a second, smaller encoding for `type`, which is within 10% of its size in the file.
bool has_compact_form(BlockType type);

/// What `values` weights take in the GPU's encoding for `type`, without the padding and the scale of each row. It lets
/// the coordinator plan for cards that are not there. `compact` is as in kernels::WeightSource.
std::size_t gpu_bytes(BlockType type, std::size_t values, bool compact = false);

}  // namespace tandem
