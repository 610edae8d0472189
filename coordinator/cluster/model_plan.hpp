// Memory plans that need a look at the model's matrices, or that no load follows.
#pragma once

#include <vector>

#include "common/model/model_file.hpp"
#include "coordinator/cluster/cluster.hpp"

namespace tandem::cluster {

/// plan_memory(), whose Error also names each --quantize with which the model would fit.
plan::MemoryPlan plan_model(const ClusterOptions& options, const std::vector<proto::Footprint>& footprints);

/// Starts the workers only to ask what the model would cost. Call it on the main thread, like start_cluster().
std::vector<proto::Footprint> measure_cluster(const ClusterOptions& options);

/// One rank on each of some cards that need not be there, of so many GiB.
plan::Placement imagine_cards(const std::vector<int>& gibibytes);

/// What the ranks of `options.placement` would need, from what as many CPU ranks need.
std::vector<proto::Footprint> estimate_gpu_footprints(const ClusterOptions& options, const ModelFile& file,
                                                      std::vector<proto::Footprint> on_cpu);

}  // namespace tandem::cluster
