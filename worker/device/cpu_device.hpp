#pragma once

#include "worker/device/device.hpp"

namespace tandem::worker {

/// Takes this rank's share of the cores that the process may use.
std::unique_ptr<Device> open_cpu_device(const DeviceOptions& options);

}  // namespace tandem::worker
