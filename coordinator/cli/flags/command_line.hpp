#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "coordinator/cli/flags/flags.hpp"

namespace tandem::cli {

/// Does a command's work, and returns the exit code.
using Action = std::function<int()>;

struct Command {
  std::string name;
  std::string summary;
  /// Declares the flags. The action owns what they store into.
  std::function<Action(Flags&)> declare;
};

/// `run` takes the options and returns the exit code.
template <typename Options, typename Run>
Command command(std::string name, std::string summary, void (*add_flags)(Flags&, Options&), Run run) {
  const auto declare = [add_flags, run](Flags& flags) -> Action {
    const auto options = std::make_shared<Options>();
    add_flags(flags, *options);
    return [options, run] { return run(*options); };
  };
  return {std::move(name), std::move(summary), declare};
}

/// The commands of `tandem`, in the order of its help.
std::vector<Command> all_commands();

/// The command line asks for no work: it is wrong, or it wants the help or the version.
struct EarlyExit {
  int code = 0;
  std::string text;
};

using Invocation = std::variant<Action, EarlyExit>;

/// Takes each flag from the arguments, else from the environment, else from the config file.
Invocation parse_command_line(const std::vector<Command>& commands, std::span<const char* const> arguments);

}  // namespace tandem::cli
