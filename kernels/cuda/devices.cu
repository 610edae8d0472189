#include <string>

#include "kernels/cuda/devices.hpp"
#include "kernels/cuda/runtime.hpp"

namespace tandem::kernels::cuda {
namespace {

__global__ void probe_kernel() {}

/// Why the current device cannot be used, or nothing.
std::string inspect(DeviceInfo& info) {
  if (info.compute_capability < 70) return "it has no tensor cores, which came with compute capability 7.0";
  if (const cudaError_t status = cudaMemGetInfo(&info.free_bytes, &info.total_bytes); status != cudaSuccess) {
    return cudaGetErrorString(status);
  }
  if (compiled_architecture() == 0) {
    const std::string architecture = std::to_string(info.compute_capability);
    return "this build has no code for sm_" + architecture + "; rebuild with TANDEM_CUDA_ARCHITECTURES=" + architecture;
  }
  return {};
}

}  // namespace

int compiled_architecture() {
  cudaFuncAttributes attributes{};
  if (cudaFuncGetAttributes(&attributes, probe_kernel) == cudaSuccess) return attributes.ptxVersion;
  cudaGetLastError();
  return 0;
}

DeviceList list_devices() {
  DeviceList list;
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    list.problem = status == cudaErrorInsufficientDriver
                       ? "no NVIDIA driver for CUDA 12 is loaded (525 or later is needed)"
                       : cudaGetErrorString(status);
    return list;
  }
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index));
    DeviceInfo info{index, properties.name, 0, 0, 10 * properties.major + properties.minor};
    const cudaError_t opened = cudaSetDevice(index);
    const std::string problem = opened == cudaSuccess ? inspect(info) : cudaGetErrorString(opened);
    cudaGetLastError();
    if (problem.empty()) {
      list.usable.push_back(info);
    } else {
      list.problem +=
          (list.problem.empty() ? "GPU " : "; GPU ") + std::to_string(index) + " (" + info.name + "): " + problem;
    }
  }
  return list;
}

}  // namespace tandem::kernels::cuda
