#pragma once

#include <cstddef>
#include <memory>

namespace tandem::kernels {

class Backend;

/// Memory of a backend, 256-byte aligned.
using Memory = std::unique_ptr<std::byte[], void (*)(std::byte*)>;

}  // namespace tandem::kernels
