// The arithmetic of Gated DeltaNet, shared by its prefill and round kernels. Products are spelled out with fmaf and
// __fmul_rn so that the compiler cannot round a replayed token differently from a new one.
#pragma once

#include "kernels/cuda/device_math.cuh"
#include "kernels/gdn.hpp"

namespace tandem::kernels::cuda {

/// Outside the recurrence a warp holds a vector of kGdnHeadDim, and a lane these four of its values.
using GdnLane = Floats<kGdnHeadDim / kWarpSize>;
__device__ __forceinline__ int gdn_lane_dim() { return lane_id() * 4; }

enum GdnPart { kGdnQuery, kGdnKey, kGdnValue, kGdnParts };

/// The convolution weights of a lane's four channels.
using GdnTaps = Floats<4 * kConvTaps>;

/// One channel's convolution and SiLU. `inputs` are oldest first.
__device__ __forceinline__ float convolve(const Floats<kConvTaps>& inputs, const float* taps) {
  float x = 0;
#pragma unroll
  for (int tap = 0; tap < kConvTaps; ++tap) x = fmaf(taps[tap], inputs[tap], x);
  return silu(x);
}

/// The L2 norm of q and k.
__device__ __forceinline__ GdnLane normalize(GdnLane x, int part) {
  if (part != kGdnValue) x *= rsqrtf(warp_reduce(x.sum_of_squares(), Sum{}) + kGdnL2Epsilon);
  if (part == kGdnQuery) x *= 0.08838834764831845F;  // 1 / sqrt(kGdnHeadDim)
  return x;
}

/// convolve() and normalize() for a lane's channels.
__device__ __forceinline__ GdnLane activate(const GdnLane (&inputs)[kConvTaps], const GdnTaps& taps, int part) {
  GdnLane x;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    x[i] = convolve({inputs[0][i], inputs[1][i], inputs[2][i], inputs[3][i]}, taps.values + i * kConvTaps);
  return normalize(x, part);
}

/// alpha and beta.
__device__ __forceinline__ float2 gdn_gates(float a, float b, float a_log, float dt_bias) {
  const float x = a + dt_bias;
  const float softplus = x > 20 ? x : log1pf(expf(x));
  return {expf(__fmul_rn(-expf(a_log), softplus)), sigmoid(b)};
}

/// Writes o / rms(o) * norm * silu(z) to `head`, the value head's place in the output.
__device__ __forceinline__ void write_gated(GdnLane o, const GdnLane& z, const GdnLane& norm, float epsilon, Half* head,
                                            unsigned long long* saturations) {
  o *= rsqrtf(fmaf(warp_reduce(o.sum_of_squares(), Sum{}), 1.0F / kGdnHeadDim, epsilon));
#pragma unroll
  for (int i = 0; i < 4; ++i) o[i] *= norm[i] * silu(z[i]);
  *reinterpret_cast<uint2*>(head + gdn_lane_dim()) = narrow(o, saturations);
}

}  // namespace tandem::kernels::cuda
