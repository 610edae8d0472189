#pragma once

#include <string>
#include <vector>

#include "coordinator/cli/flags/options.hpp"

namespace tandem::cli {

struct InspectOptions : ModelOptions {
  std::vector<int> cards;                         ///< Their sizes in GiB. Empty plans for this machine.
  std::vector<std::string> flags_without_effect;  ///< Those of `serve` that were given, but only steer its steps.
};

void add_inspect_flags(Flags& flags, InspectOptions& options);

/// Prints the report and returns the exit code. Call it on the main thread, like serve().
int run_inspect(InspectOptions options);

}  // namespace tandem::cli
