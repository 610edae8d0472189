#include "worker/device/cuda/card_usage.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>

#include "common/error.hpp"
#include "kernels/cuda/runtime.hpp"
#include "worker/device/nvml.hpp"

namespace tandem::worker {
namespace {

namespace cuda = kernels::cuda;

/// CUDA itself tells the free memory only once there is a context.
std::size_t free_bytes_without_context(int device) {
  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, device));
  try {
    return std::min(nvml::Card(bus_id_of(device)).free_bytes(), properties.totalGlobalMem);
  } catch (const Error& error) {
    spdlog::info("Counting what other programs hold on GPU {} as this rank's memory: {}", device, error.what());
    return properties.totalGlobalMem;
  }
}

}  // namespace

std::string bus_id_of(int device) {
  std::array<char, 32> bus_id{};
  cuda::check(cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size(), device));
  return bus_id.data();
}

CardUsage::CardUsage(int device, HostGroup* group) : free_before_(free_bytes_without_context(device)) {
  if (group != nullptr) sharers_ = std::ranges::count(group->gather(device), device);
}

std::size_t CardUsage::bytes(std::size_t free_now) const {
  return (free_before_ - std::min(free_before_, free_now)) / sharers_;
}

}  // namespace tandem::worker
