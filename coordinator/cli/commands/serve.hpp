#pragma once

#include "coordinator/cli/flags/options.hpp"

namespace tandem::cli {

/// Serves until a signal or a fault, and returns the exit code. Throws Error if it cannot start.
/// Call it on the main thread, since the workers die with the thread that starts them.
int serve(ServeOptions options);

}  // namespace tandem::cli
