#pragma once

#include "worker/check/case.hpp"
#include "worker/model/shard.hpp"

namespace tandem::worker::self_check {

/// Gated DeltaNet, the norm and sampling, in the rank's shape. `shape` must outlive the cases.
std::vector<Case> layer_cases(const ShardShape& shape);

}  // namespace tandem::worker::self_check
