#pragma once

#include <doctest/doctest.h>

#include "coordinator/cli/flags/command_line.hpp"
#include "coordinator/cli/flags/options.hpp"

namespace tandem::cli {

inline Invocation parse(std::vector<const char*> flags, const char* command = "serve") {
  flags.insert(flags.begin(), {"tandem", command});
  return parse_command_line(all_commands(), flags);
}

/// What the flags of a command make of `flags`.
template <typename Options>
Options accepted_by(void (*add_flags)(Flags&, Options&), std::vector<const char*> flags, const char* name = "serve") {
  Options parsed;
  std::vector<Command> commands = all_commands();
  std::erase_if(commands, [name](const Command& other) { return other.name == name; });
  commands.push_back(command(name, "", add_flags, [&parsed](const Options& options) {
    parsed = options;
    return 0;
  }));
  flags.insert(flags.begin(), {"tandem", name});
  const Invocation invocation = parse_command_line(commands, flags);
  if (const auto* exit = std::get_if<EarlyExit>(&invocation)) FAIL(exit->text);
  std::get<Action>(invocation)();
  return parsed;
}

inline ServeOptions accepted(const std::vector<const char*>& flags) { return accepted_by(add_serve_flags, flags); }

}  // namespace tandem::cli
