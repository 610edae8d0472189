// Kernels that make the benchmark's data, and measure how fast the card can read.
#pragma once

#include <cstddef>

#include "common/half.hpp"
#include "kernels/cuda/runtime.hpp"

namespace tandem::kernels::bench {

/// Bell-shaped values around 0, within three deviations.
void fill_random(const cuda::Context& context, float* data, std::size_t count, float deviation);
void fill_random(const cuda::Context& context, Half* data, std::size_t count, float deviation);

/// Reads every byte once. `bytes` is a multiple of 1 MiB.
void read_all(const cuda::Context& context, const std::byte* data, std::size_t bytes);

}  // namespace tandem::kernels::bench
