#include "kernels/cuda/strided_copy.hpp"

#include <algorithm>
#include <limits>

#include "kernels/cuda/device_math.cuh"

namespace tandem::kernels::cuda {
namespace {

constexpr int kThreads = 256;
constexpr std::size_t kMostBlockRows = 1024;

/// Blocks: x is the part of a row, y the first row.
__global__ void __launch_bounds__(kThreads) strided_copy_kernel(StridedCopy op) {
  const std::size_t offset = (std::size_t{blockIdx.x} * kThreads + threadIdx.x) * sizeof(uint4);
  if (offset >= op.width) return;
#pragma unroll 1
  for (std::size_t row = blockIdx.y; row < op.rows; row += gridDim.y) {
    *reinterpret_cast<uint4*>(op.to + row * op.to_pitch + offset) =
        load_streaming(reinterpret_cast<const uint4*>(op.from + row * op.from_pitch + offset));
  }
}

bool is_on_device(const void* address) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, address));
  return attributes.type == cudaMemoryTypeDevice;
}

bool is_in_whole_vectors(const StridedCopy& op) {
  const auto starts = reinterpret_cast<std::uintptr_t>(op.to) | reinterpret_cast<std::uintptr_t>(op.from);
  return (starts | op.to_pitch | op.from_pitch | op.width) % sizeof(uint4) == 0;
}

}  // namespace

void queue_transfer(const StridedCopy& op, cudaStream_t stream) {
  constexpr std::size_t kMaxPitch = std::numeric_limits<int>::max();
  if (op.rows > 1 && std::max(op.to_pitch, op.from_pitch) <= kMaxPitch) {
    check(cudaMemcpy2DAsync(op.to, op.to_pitch, op.from, op.from_pitch, op.width, op.rows, cudaMemcpyDefault, stream));
    return;
  }
  for (std::size_t row = 0; row < op.rows; ++row) {
    check(
        cudaMemcpyAsync(op.to + row * op.to_pitch, op.from + row * op.from_pitch, op.width, cudaMemcpyDefault, stream));
  }
}

void copy_strided(const Context& context, const StridedCopy& op) {
  if (op.rows == 0 || op.width == 0) return;
  if (!is_in_whole_vectors(op) || !is_on_device(op.to) || !is_on_device(op.from))
    return queue_transfer(op, context.stream);
  const dim3 blocks(ceil_div(op.width, kThreads * sizeof(uint4)), std::min(op.rows, kMostBlockRows));
  launch(context, strided_copy_kernel, {blocks, kThreads}, op);
}

}  // namespace tandem::kernels::cuda
