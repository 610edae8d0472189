#pragma once

#include "worker/device/device.hpp"

namespace tandem::worker {

/// Only the calling thread may use the result.
std::unique_ptr<Device> open_cuda_device(const DeviceOptions& options);

}  // namespace tandem::worker
