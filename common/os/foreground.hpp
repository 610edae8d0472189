// Hands the terminal to another program, as a shell does.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace tandem {

struct ForegroundRun {
  std::filesystem::path program;
  std::vector<std::string> arguments;
  std::vector<std::pair<std::string, std::string>> environment;  ///< Overrides this process's own.
  std::function<bool()> cancelled;                               ///< When it turns true, the program gets SIGTERM.
};

/// Waits for the program, and returns its exit status, or 128 plus the signal that ended it. Meanwhile the keyboard's
/// signals are for the program alone, and SIGTERM and SIGHUP are passed on to it.
int run_in_foreground(const ForegroundRun& run);

}  // namespace tandem
