#pragma once

#include <optional>
#include <string>

#include "coordinator/cli/flags/options.hpp"

namespace tandem::cli {

/// What is unset follows the saved run, if there is one.
struct PerplexityOptions : ModelOptions {
  std::string text;  ///< A path.
  std::optional<int> window;
  std::optional<int> stride;
  std::optional<int> max_tokens;
  std::string save;
  std::string against;
  bool json = false;
};

void add_perplexity_flags(Flags& flags, PerplexityOptions& options);

/// Prints the report and returns the exit code. Call it on the main thread, like serve().
int run_perplexity(PerplexityOptions options);

}  // namespace tandem::cli
