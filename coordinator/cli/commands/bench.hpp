#pragma once

#include "coordinator/cli/flags/options.hpp"

namespace tandem::cli {

/// Prints the report. Throws Error if nothing can be measured. Call it on the main thread, like serve().
int run_bench(BenchOptions options);

}  // namespace tandem::cli
