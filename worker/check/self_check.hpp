// The self-check: a card must agree with the CPU backend on every kind of op that a model needs. The exchanges between
// ranks are checked by Device::connect(), at every start.
#pragma once

#include <string>
#include <vector>

#include "proto/startup.hpp"
#include "worker/check/product_cases.hpp"
#include "worker/model/shard.hpp"

namespace tandem::worker::self_check {

/// Rounding to FP16 leaves about 0.1%, and a V100's truncated sums add less than that. A 4-bit KV code that rounds the
/// other way can add 1%. One wrong value of ordinary size makes 6%.
inline constexpr double kLargestError = 0.03;

/// The error of the worst run of 256 values, relative to that run's size or, if that is larger, to the size of all.
/// Values that the CPU finds not to be finite are left out: they are the file's fault.
double relative_error(const Values& result, const Values& reference);

/// `shape` must outlive the cases.
std::vector<Case> all_cases(const ShardShape& shape, kernels::KvType kv_type, const MatrixSamples& matrices);

/// Avoids `avoided_routes`, and any other of the backend's optional routes that fails, and leaves the backend so.
/// Throws Error, naming the op, if an op fails on every route. Call it before the weights are loaded.
proto::Checked run(kernels::Backend& backend, const std::vector<Case>& cases,
                   const std::vector<std::string>& avoided_routes);

}  // namespace tandem::worker::self_check
