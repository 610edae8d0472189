// Tries a collective before it is trusted. Some machines advertise links that lose writes, or that crawl.
#pragma once

#include "worker/device/device.hpp"
#include "worker/device/host_group.hpp"

namespace tandem::worker {

/// The time of one add_norm on the slowest rank.
struct ProbeTimes {
  double small_us = 0;  ///< Of a decode round's rows.
  double bulk_us = 0;   ///< Of `bulk_rows`.
  int bulk_rows = 0;
};

/// The backend's memory that probe() takes while it runs.
std::size_t probe_bytes(int width);

/// All ranks call it together, and get the same times. If any gets wrong sums or none, all throw Error.
ProbeTimes probe(Collective& collective, kernels::Backend& backend, HostGroup& group, const CollectiveOptions& options);

}  // namespace tandem::worker
