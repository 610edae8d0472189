// Floats that one block of a launch *posts* for a later one, which polls for them. Each word is its own flag, so
// neither side needs a fence: it is 0 until it arrives, and the reader makes it 0 again. Blocks start in the order of
// their indices, so the wait ends.
#pragma once

#include "kernels/cuda/device_math.cuh"

namespace tandem::kernels::cuda {

/// The bits are inverted. The one NaN that would give 0 becomes another.
__device__ __forceinline__ std::uint32_t to_posted(float value) {
  // After a cast, the compiler would carry a loop's sums both as floats and as integers, and run out of registers.
  std::uint32_t bits;
  asm("not.b32 %0, %1;" : "=r"(bits) : "f"(value));
  return max(bits, 1U);
}

__device__ __forceinline__ void post(std::uint32_t* to, float value) {
  *static_cast<volatile std::uint32_t*>(to) = to_posted(value);
}

__device__ __forceinline__ void post(uint4* to, const Floats<4>& x) {
  store_volatile(to, {to_posted(x[0]), to_posted(x[1]), to_posted(x[2]), to_posted(x[3])});
}

/// Waits for kCount vectors, `stride` vectors apart.
template <int kCount>
__device__ __forceinline__ void collect(Floats<4> (&values)[kCount], uint4* from, int stride) {
  uint4 words[kCount];
  for (std::uint32_t least = 0; least == 0;) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) words[i] = load_volatile(from + i * stride);
    least = 1;
#pragma unroll
    for (int i = 0; i < 4 * kCount; ++i) least = min(least, word(words[i / 4], i % 4));
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    store_volatile(from + i * stride, {});
#pragma unroll
    for (int j = 0; j < 4; ++j) values[i][j] = __uint_as_float(~word(words[i], j));
  }
}

}  // namespace tandem::kernels::cuda
