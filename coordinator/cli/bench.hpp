#pragma once

#include <string>

#include "coordinator/cli/flags.hpp"

namespace tandem::cli {

/// Returns the report. Throws Error if nothing can be measured. Call it on the main thread, like serve().
std::string run_bench(BenchOptions options);

}  // namespace tandem::cli
