#include "worker/device/cuda/card_usage.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>

#include "kernels/cuda/runtime.hpp"
#include "kernels/cuda/shared_library.hpp"

namespace tandem::worker {
namespace {

namespace cuda = kernels::cuda;

/// NVML's nvmlMemory_t.
struct NvmlMemory {
  unsigned long long total = 0;
  unsigned long long free = 0;
  unsigned long long used = 0;
};

/// CUDA itself tells the free memory only once there is a context.
std::size_t ask_nvml_for_free_bytes(int device) {
  std::array<char, 32> bus_id{};
  cuda::check(cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size(), device));
  const cuda::SharedLibrary nvml({"libnvidia-ml.so.1"}, "it comes with the driver");
  if (nvml.function<int()>("nvmlInit_v2")() != 0) throw Error("NVML does not start");
  void* card = nullptr;
  NvmlMemory memory;
  const bool answered =
      nvml.function<int(const char*, void**)>("nvmlDeviceGetHandleByPciBusId_v2")(bus_id.data(), &card) == 0 &&
      nvml.function<int(void*, NvmlMemory*)>("nvmlDeviceGetMemoryInfo")(card, &memory) == 0;
  nvml.function<int()>("nvmlShutdown")();
  if (!answered) throw Error("NVML does not know the card");
  return memory.free;
}

std::size_t free_bytes_without_context(int device) {
  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, device));
  try {
    return std::min(ask_nvml_for_free_bytes(device), properties.totalGlobalMem);
  } catch (const Error& error) {
    spdlog::info("Counting what other programs hold on GPU {} as this rank's memory: {}", device, error.what());
    return properties.totalGlobalMem;
  }
}

}  // namespace

CardUsage::CardUsage(int device, HostGroup* group) : free_before_(free_bytes_without_context(device)) {
  if (group != nullptr) sharers_ = std::ranges::count(group->gather(device), device);
}

std::size_t CardUsage::bytes(std::size_t free_now) const {
  return (free_before_ - std::min(free_before_, free_now)) / sharers_;
}

}  // namespace tandem::worker
