#include "kernels/cuda/input_map.cuh"

namespace tandem::kernels::cuda {
namespace {

__global__ void __launch_bounds__(kMostMapThreads)
    map_input_kernel(DeviceInputMap map, HalfRows x, HalfRows out, int count, unsigned long long* saturations) {
  map_columns(map, x.row(blockIdx.y), out.row(blockIdx.y), blockIdx.x * count, count, saturations);
}

__global__ void __launch_bounds__(kMostMapThreads) restore_rows_kernel(DeviceInputMap map, float* rows, int count) {
  extern __shared__ float values[];
  const int first = blockIdx.x * count;
  float* mine = rows + std::size_t{blockIdx.y} * gridDim.x * count + first;
  for (int i = threadIdx.x; i < count; i += blockDim.x) values[i] = mine[i];
  const float norm = hadamard(values, count, map.hadamard_size);
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    mine[i] = values[i] * norm * (map.factors != nullptr ? map.factors[first + i] : 1);
  }
}

}  // namespace

void map_input(const Context& context, const DeviceInputMap& map, HalfRows x, int rows, HalfRows out) {
  const int count = map_block_columns(map);
  launch(context, map_input_kernel, map_grid(dim3(out.stride / count, rows), count), map, x, out, count,
         context.saturations);
}

void restore_rows(const Context& context, const DeviceInputMap& map, float* values, int rows, int columns) {
  const int count = map_block_columns(map);
  launch(context, restore_rows_kernel, map_grid(dim3(columns / count, rows), count), map, values, count);
}

}  // namespace tandem::kernels::cuda
