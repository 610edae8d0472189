#include <spdlog/spdlog.h>

#include <exception>
#include <iostream>

#include "common/log.hpp"
#include "common/os/environment.hpp"
#include "common/os/heap.hpp"
#include "common/os/signals.hpp"
#include "coordinator/cli/flags/command_line.hpp"

int main(int argc, char** argv) {
  using namespace tandem;
  try {
    set_up_logging("tandem");
    limit_spare_heap();
    obey_stop_signals();
    ignore_write_signals();  // A reader of the log that goes away must not end the server.
    // The archive's ncurses knows only the folder that it was built for, which the empty entry stands for.
    set_environment_default("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo:");
    const auto parsed = cli::parse_command_line(cli::all_commands(), {argv, static_cast<std::size_t>(argc)});
    if (const auto* early = std::get_if<cli::EarlyExit>(&parsed)) {
      (early->code == 0 ? std::cout : std::cerr) << early->text;
      return early->code;
    }
    return std::get<cli::Action>(parsed)();
  } catch (const std::exception& error) {
    spdlog::error("{}", error.what());
    return cli::kExitFailure;
  }
}
