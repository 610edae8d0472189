#pragma once

#include <string>
#include <vector>

#include "coordinator/cli/flags/talk_options.hpp"

namespace tandem::cli {

struct LaunchOptions : ServerChoice {
  std::string agent;
  std::vector<std::string> arguments;
  bool print = false;
};

void add_launch_flags(Flags& flags, LaunchOptions& options);

/// Runs a coding agent against a server, and returns the agent's exit status.
int launch(const LaunchOptions& options);

}  // namespace tandem::cli
