// Lets the card decide among the kernels' launch configurations. The coordinator times whole rounds and tells every
// rank the one choice, since the configurations round differently.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "coordinator/cluster/cluster.hpp"
#include "coordinator/cluster/launch_cache.hpp"

namespace tandem::cluster {

using ReadClock = std::function<std::chrono::steady_clock::time_point()>;

/// `kernels` is as in proto::Ready.
LaunchKey launch_key(const ClusterOptions& options, const std::string& kernels);

/// Puts the ranks in the cached one of `names`, or else times them all and caches the result. Returns its index.
/// The first name is the default. It uses slot 0 and page 0, so it must come before any request.
int tune_launches(Cluster& cluster, const std::vector<std::string>& names, const LaunchCache& cache,
                  const ReadClock& now = std::chrono::steady_clock::now);

}  // namespace tandem::cluster
