// A block takes one row's run of columns: a whole Hadamard transform, or kColumnMultiple columns if that is more.
#pragma once

#include <algorithm>

#include "kernels/cuda/device_math.cuh"
#include "kernels/cuda/packed_weights.hpp"

namespace tandem::kernels::cuda {

inline constexpr int kMostMapThreads = 512;

inline int map_block_columns(const DeviceInputMap& map) { return std::max(map.hadamard_size, kColumnMultiple); }

/// For blocks that take `count` columns each.
inline Grid map_grid(dim3 blocks, int count) {
  return {blocks, std::min(count / 2, kMostMapThreads), count * static_cast<int>(sizeof(float))};
}

/// Transforms each run of `size` values in shared memory, and returns the factor that is left to normalize them.
__device__ inline float hadamard(float* values, int count, int size) {
  for (int step = 1; step < size; step *= 2) {
    __syncthreads();
    for (int pair = threadIdx.x; pair < count / 2; pair += blockDim.x) {
      const int low = 2 * pair - (pair & (step - 1));
      const float first = values[low];
      const float second = values[low + step];
      values[low] = first + second;
      values[low + step] = first - second;
    }
  }
  __syncthreads();
  return rsqrtf(static_cast<float>(size));
}

/// The block writes `count` columns of a mapped row, from `first` on.
__device__ inline void map_columns(const DeviceInputMap& map, const Half* x, Half* out, int first, int count,
                                   unsigned long long* saturations) {
  extern __shared__ float values[];
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    const int from = map.columns != nullptr ? map.columns[first + i] : first + i;
    const float value = from < 0 ? 0 : __half2float(__ushort_as_half(x[from].bits));
    values[i] = map.factors != nullptr ? value * map.factors[first + i] : value;
  }
  const float norm = hadamard(values, count, map.hadamard_size);
  auto* pairs = reinterpret_cast<std::uint32_t*>(out + first);
  for (int i = threadIdx.x; i < count / 2; i += blockDim.x) {
    pairs[i] = narrow(values[2 * i] * norm, values[2 * i + 1] * norm, saturations);
  }
}

}  // namespace tandem::kernels::cuda
