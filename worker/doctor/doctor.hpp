// `tandem doctor`. It runs in tandem-worker, since the coordinator never touches CUDA.
#pragma once

#include <vector>

namespace tandem::worker::doctor {

/// Prints the findings, and returns whether Tandem can run on the GPUs. `devices` has the GPU of each rank, or is
/// empty for the first two.
bool examine(const std::vector<int>& devices);

}  // namespace tandem::worker::doctor
