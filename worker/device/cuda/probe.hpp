// Tries a collective before it is trusted. Some machines advertise links that lose writes, or that crawl.
#pragma once

#include "worker/device/device.hpp"
#include "worker/device/host_group.hpp"

namespace tandem::worker {

/// The backend's memory that probe() takes while it runs.
std::size_t probe_bytes(int width);

/// All ranks call it together, and get the same times. If any gets wrong sums or none, all throw Error.
ProbeTimes probe(Collective& collective, kernels::Backend& backend, HostGroup& group, const CollectiveOptions& options);

}  // namespace tandem::worker
