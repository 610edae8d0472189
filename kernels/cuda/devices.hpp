// Finding and opening GPUs. Only builds with CUDA, which define TANDEM_CUDA, have these functions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kernels/memory.hpp"

namespace tandem::kernels::cuda {

/// The tensor-core instruction, which is all that differs between architectures.
enum class Primitive : std::uint8_t {
  kVolta,   ///< mma.m8n8k4. Later cards run it too, the newest in slow emulation.
  kTuring,  ///< mma.m16n8k8 on sm_75, m16n8k16 from sm_80 on.
};

struct DeviceInfo {
  int index = 0;
  std::string name;
  std::size_t total_bytes = 0;
  std::size_t free_bytes = 0;
  int compute_capability = 0;  ///< 70 for a V100.
};

struct DeviceList {
  std::vector<DeviceInfo> usable;
  std::string problem;  ///< Why CUDA or some card cannot be used, and the fix; empty if all is well.
};

DeviceList list_devices();

/// Makes `device` the calling thread's. `force_volta` uses Volta's primitive on any card.
std::unique_ptr<Backend> make_backend(int device, bool force_volta);

}  // namespace tandem::kernels::cuda
