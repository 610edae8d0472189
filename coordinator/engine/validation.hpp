#pragma once

#include "coordinator/engine/request.hpp"
#include "coordinator/engine/vocabulary.hpp"
#include "coordinator/plan/memory_plan.hpp"

namespace tandem::engine {

/// Throws Refusal for a request that does not fit, or whose commands a worker would refuse.
void validate(const Request& request, const Vocabulary& vocabulary, const plan::MemoryPlan& plan);

}  // namespace tandem::engine
