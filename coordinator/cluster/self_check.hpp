// Has the ranks check their kernels against the CPU, and brings them to one choice of routes.
#pragma once

#include <functional>
#include <vector>

#include "coordinator/cluster/cluster.hpp"
#include "coordinator/cluster/start_cache.hpp"

namespace tandem::cluster {

/// Returns each rank's answer.
using AskRanks = std::function<std::vector<proto::Checked>(const proto::Check&)>;

/// The very cards, the driver, the build, and all that decides the model's weight types and KV type.
StartKey self_check_key(const ClusterOptions& options);

/// Follows `mode`, which is --self-check, and logs the result. Only a check without any failure is cached, so a route
/// is avoided for no longer than it fails. What `ask` throws passes through.
SelfCheck run_self_check(const std::string& mode, const StartCache& cache, const AskRanks& ask);

}  // namespace tandem::cluster
