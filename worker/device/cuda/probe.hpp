// Tries a route before it is trusted. Some machines advertise links that lose writes, or that crawl.
#pragma once

#include "worker/device/cuda/gpu_collective.hpp"

namespace tandem::worker {

/// Sends known rows through all of the route's buffers, and times it. All ranks call it together, and get the same
/// times. If any gets wrong sums or none, all throw Error.
///
/// While it runs, it takes about the memory of a chunk's residual and its normalized rows.
ProbeTimes probe(GpuCollective& route, kernels::Backend& backend, HostGroup& group, const CollectiveOptions& options);

}  // namespace tandem::worker
