// Host memory.
#pragma once

#include <cstddef>

#include "kernels/backend.hpp"

namespace tandem::kernels::cpu {

/// Zeroed pages, which take up no memory until they are written.
Memory map_zeroed(std::size_t bytes);

/// What the process can still take without swapping or passing the limit of a control group.
std::size_t available_bytes();

}  // namespace tandem::kernels::cpu
