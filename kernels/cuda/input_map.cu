// A block takes one row's run of columns: a whole Hadamard transform, or kColumnMultiple columns if that is more.
#include <algorithm>

#include "kernels/cuda/device_math.cuh"
#include "kernels/cuda/packed_weights.hpp"

namespace tandem::kernels::cuda {
namespace {

constexpr int kMostThreads = 512;

/// Transforms each run of `size` values in shared memory, and returns the factor that is left to normalize them.
__device__ float hadamard(float* values, int count, int size) {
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

__global__ void __launch_bounds__(kMostThreads)
    map_input_kernel(DeviceInputMap map, HalfRows x, HalfRows out, int count, unsigned long long* saturations) {
  extern __shared__ float values[];
  const int first = blockIdx.x * count;
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    const int from = map.columns != nullptr ? map.columns[first + i] : first + i;
    const float value = from < 0 ? 0 : __half2float(__ushort_as_half(x.row(blockIdx.y)[from].bits));
    values[i] = map.factors != nullptr ? value * map.factors[first + i] : value;
  }
  const float norm = hadamard(values, count, map.hadamard_size);
  auto* pairs = reinterpret_cast<std::uint32_t*>(out.row(blockIdx.y) + first);
  for (int i = threadIdx.x; i < count / 2; i += blockDim.x) {
    pairs[i] = narrow(values[2 * i] * norm, values[2 * i + 1] * norm, saturations);
  }
}

__global__ void __launch_bounds__(kMostThreads) restore_rows_kernel(DeviceInputMap map, float* rows, int count) {
  extern __shared__ float values[];
  const int first = blockIdx.x * count;
  float* mine = rows + std::size_t{blockIdx.y} * gridDim.x * count + first;
  for (int i = threadIdx.x; i < count; i += blockDim.x) values[i] = mine[i];
  const float norm = hadamard(values, count, map.hadamard_size);
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    mine[i] = values[i] * norm * (map.factors != nullptr ? map.factors[first + i] : 1);
  }
}

int block_columns(const DeviceInputMap& map) { return std::max(map.hadamard_size, kColumnMultiple); }

Grid grid_for(int count, int rows, int columns) {
  return {dim3(columns / count, rows), std::min(count / 2, kMostThreads), count * static_cast<int>(sizeof(float))};
}

}  // namespace

void map_input(const Context& context, const DeviceInputMap& map, HalfRows x, int rows, HalfRows out) {
  const int count = block_columns(map);
  launch(context, map_input_kernel, grid_for(count, rows, out.stride), map, x, out, count, context.saturations);
}

void restore_rows(const Context& context, const DeviceInputMap& map, float* values, int rows, int columns) {
  const int count = block_columns(map);
  launch(context, restore_rows_kernel, grid_for(count, rows, columns), map, values, count);
}

}  // namespace tandem::kernels::cuda
