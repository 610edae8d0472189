// One query, key or value vector in a warp, of which each lane holds 8 dimensions.
#pragma once

#include "common/model/config.hpp"
#include "kernels/cuda/device_math.cuh"

namespace tandem::kernels::cuda {

inline constexpr int kLaneDims = kHeadDim / kWarpSize;
using Dims = Floats<kLaneDims>;

__device__ inline int first_dim() { return lane_id() * kLaneDims; }

__device__ inline void normalize(Dims& x, const float* weights, float epsilon) {
  const Dims weight = Dims::load(weights + first_dim());
  x *= rsqrtf(warp_reduce(x.sum_of_squares(), Sum{}) / kHeadDim + epsilon);
#pragma unroll
  for (int i = 0; i < kLaneDims; ++i) x[i] = fmaf(x[i], weight[i], x[i]);
}

/// The normalized Walsh-Hadamard transform, which is its own inverse.
__device__ inline void apply_hadamard(Dims& x) {
#pragma unroll
  for (int bit = 1; bit < kHeadDim; bit *= 2) {
    const Dims before = x;
#pragma unroll
    for (int i = 0; i < kLaneDims; ++i) {
      const float other =
          bit < kLaneDims ? before[(i ^ bit) % kLaneDims] : __shfl_xor_sync(kAllLanes, x[i], bit / kLaneDims);
      x[i] = ((first_dim() + i) & bit) == 0 ? other + before[i] : other - before[i];
    }
  }
  x *= 1.0F / 16;
}

}  // namespace tandem::kernels::cuda
