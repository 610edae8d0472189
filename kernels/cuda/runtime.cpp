#include "kernels/cuda/runtime.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "common/error.hpp"

namespace tandem::kernels::cuda {

void check(cudaError_t status, std::source_location where) {
  if (status == cudaSuccess) return;
  throw Error(fmt::format("CUDA failed at {}:{}: {}", std::filesystem::path(where.file_name()).filename().string(),
                          where.line(), cudaGetErrorString(status)));
}

Memory device_memory(std::size_t bytes) {
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, std::max<std::size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    throw Error(fmt::format("the GPU has no room for {} MiB more; stop other programs on it, or lower --kv-capacity",
                            bytes >> 20U));
  }
  check(status);
  Memory memory(static_cast<std::byte*>(data), [](std::byte* block) { cudaFree(block); });
  check(cudaMemset(data, 0, bytes));
  check(cudaStreamSynchronize(nullptr));  // Our own stream does not wait for the default one.
  return memory;
}

Memory pinned_memory(std::size_t bytes) {
  void* data = nullptr;
  check(cudaHostAlloc(&data, bytes, cudaHostAllocMapped));
  std::memset(data, 0, bytes);
  return {static_cast<std::byte*>(data), [](std::byte* block) { cudaFreeHost(block); }};
}

}  // namespace tandem::kernels::cuda
