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

/// Convolution, SiLU and, for q and k, the L2 norm. `inputs` are oldest first.
__device__ __forceinline__ GdnLane activate(const GdnLane (&inputs)[kConvTaps], const GdnTaps& taps, int part) {
  GdnLane x{};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
#pragma unroll
    for (int tap = 0; tap < kConvTaps; ++tap) x[i] = fmaf(taps[i * kConvTaps + tap], inputs[tap][i], x[i]);
    x[i] = silu(x[i]);
  }
  if (part != kGdnValue) x *= rsqrtf(warp_reduce(x.sum_of_squares(), Sum{}) + kGdnL2Epsilon);
  if (part == kGdnQuery) x *= 0.08838834764831845F;  // 1 / sqrt(kGdnHeadDim)
  return x;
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

/// A thread's part of S: eight lanes share two adjacent rows, and each holds four runs of four columns.
class StateRows {
 public:
  static constexpr int kLanes = 8;
  static constexpr int kRowsPerWarp = 2 * kWarpSize / kLanes;

  /// The first of this thread's rows, among those of its block.
  __device__ static int row() { return static_cast<int>(threadIdx.x / kLanes) * 2; }
  __device__ static bool leads() { return threadIdx.x % kLanes == 0; }

  StateRows() = default;
  /// `matrix` is the block's first row.
  __device__ __forceinline__ explicit StateRows(const float* matrix) {
#pragma unroll
    for (int i = 0; i < 2; ++i) rows_[i] = load(matrix + (row() + i) * kGdnHeadDim);
  }

  __device__ __forceinline__ void store(float* matrix) const {
#pragma unroll
    for (int i = 0; i < 2 * kRuns; ++i)
      rows_[i / kRuns].runs[i % kRuns].store(matrix + (row() + i / kRuns) * kGdnHeadDim + column(i % kRuns));
  }

  /// Takes in one token. `values` starts at the block's first row.
  __device__ __forceinline__ void advance(const float* key, const float* values, float2 gates) {
    const Row k = load(key);
    const float2 v = *reinterpret_cast<const float2*>(values + row());
    const float2 recalled = times(k);
    const float delta[2] = {__fmul_rn(gates.y, fmaf(-gates.x, recalled.x, v.x)),
                            __fmul_rn(gates.y, fmaf(-gates.x, recalled.y, v.y))};
#pragma unroll
    for (int i = 0; i < 2 * kRuns; ++i) {
      Floats<4>& run = rows_[i / kRuns].runs[i % kRuns];
      run *= gates.x;
#pragma unroll
      for (int j = 0; j < 4; ++j) run[j] = fmaf(delta[i / kRuns], k.runs[i % kRuns][j], run[j]);
    }
  }

  /// S q for this thread's two rows.
  [[nodiscard]] __device__ __forceinline__ float2 read(const float* query) const { return times(load(query)); }

 private:
  static constexpr int kRuns = kGdnHeadDim / kLanes / 4;

  struct Row {
    Floats<4> runs[kRuns];
  };

  __device__ static int column(int run) { return (run * kLanes + static_cast<int>(threadIdx.x % kLanes)) * 4; }

  __device__ __forceinline__ static Row load(const float* vector) {
    Row result;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) result.runs[run] = Floats<4>::load(vector + column(run));
    return result;
  }

  __device__ __forceinline__ float2 times(const Row& x) const {
    float sums[2][2] = {};  // Two chains a row halve the latency.
#pragma unroll
    for (int i = 0; i < 2 * kRuns; ++i) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        sums[i / kRuns][j % 2] =
            fmaf(rows_[i / kRuns].runs[i % kRuns][j], x.runs[i % kRuns][j], sums[i / kRuns][j % 2]);
      }
    }
    return {warp_reduce<1, kLanes>(sums[0][0] + sums[0][1], Sum{}),
            warp_reduce<1, kLanes>(sums[1][0] + sums[1][1], Sum{})};
  }

  Row rows_[2];
};

}  // namespace tandem::kernels::cuda
