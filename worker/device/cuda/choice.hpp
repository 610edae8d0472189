// Opens and probes the routes between GPU ranks, and keeps the fastest for rounds and the fastest for bulk.
#pragma once

#include "worker/device/device.hpp"
#include "worker/device/host_group.hpp"

namespace tandem::worker {

/// As Device::connect, for two ranks or more.
Connection choose_gpu_collective(kernels::Backend& backend, HostGroup& group, const CollectiveOptions& options);

}  // namespace tandem::worker
