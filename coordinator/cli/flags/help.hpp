#pragma once

#include "coordinator/cli/flags/command_line.hpp"

namespace tandem::cli {

std::string program_help(const std::vector<Command>& commands);
std::string command_help(const Command& command, Flags& flags);

/// "; did you mean X?" with the one of `names` that `typed` most resembles, or nothing if none is close.
std::string suggest(const std::string& typed, const std::vector<std::string>& names);

}  // namespace tandem::cli
