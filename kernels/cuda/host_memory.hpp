// Host memory that is pinned where the system allows it. WSL2 limits both the size of one pinned allocation and their
// sum, so callers ask for large amounts in pieces, and must work with pageable ones too.
#pragma once

#include <cstddef>

#include "kernels/memory.hpp"

namespace tandem::kernels::cuda {

/// Zeroed. Once a piece cannot be pinned, or the pinned ones would exceed TANDEM_PINNED_MIB, it is pageable.
Memory host_memory(std::size_t bytes);

/// Whether a kernel can read it.
bool is_pinned(const Memory& memory);

}  // namespace tandem::kernels::cuda
