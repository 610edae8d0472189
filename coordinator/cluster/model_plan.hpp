// Memory plans that need more of the workers than one measurement, or that no load follows.
#pragma once

#include <vector>

#include "coordinator/cluster/cluster.hpp"

namespace tandem::cluster {

class WorkerGroup;

/// plan_memory() for workers that have answered with `footprints`. It has them time low-bit weights if need be, and
/// adds the flags that would give a longer context. Its Error names those with which the model would fit, and then the
/// workers are of no further use.
plan::MemoryPlan plan_model(const ClusterOptions& options, WorkerGroup& workers,
                            const std::vector<proto::Footprint>& footprints);

/// Has the workers measure `model`. On imagined cards, it fills in what only a card could tell them.
std::vector<proto::Footprint> measure_model(const plan::Placement& placement, WorkerGroup& workers,
                                            const proto::Measure& model);

/// One rank on each of some cards that need not be there, of so many GiB.
plan::Placement imagine_cards(const std::vector<int>& gibibytes);

}  // namespace tandem::cluster
