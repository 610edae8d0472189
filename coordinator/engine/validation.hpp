#pragma once

#include "coordinator/cluster/memory_plan.hpp"
#include "coordinator/engine/request.hpp"
#include "coordinator/engine/vocabulary.hpp"

namespace tandem::engine {

/// Throws Refusal for a request that does not fit, or whose commands a worker would refuse.
void validate(const Request& request, const Vocabulary& vocabulary, const cluster::MemoryPlan& plan);

}  // namespace tandem::engine
