#pragma once

#include "worker/check/case.hpp"
#include "worker/model/shard.hpp"

namespace tandem::worker::self_check {

/// Rounds and prefills at a few depths, with the rank's heads. `shape` must outlive the cases.
std::vector<Case> attention_cases(const ShardShape& shape, kernels::KvType kv_type);

}  // namespace tandem::worker::self_check
