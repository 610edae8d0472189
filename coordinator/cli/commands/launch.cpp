#include "coordinator/cli/commands/launch.hpp"

#include <fmt/format.h>

#include "common/error.hpp"
#include "common/os/file.hpp"
#include "common/os/foreground.hpp"
#include "common/os/private_folder.hpp"
#include "common/os/process.hpp"
#include "coordinator/agents/setup.hpp"
#include "coordinator/cli/commands/with_server.hpp"
#include "coordinator/cli/terminal/reply_printer.hpp"

namespace tandem::cli {
namespace {

/// An agent's own instructions and tools take up to half of this.
constexpr int kUsefulWindow = 32768;

int run_agent(const std::filesystem::path& program, const LaunchOptions& options, const client::Server& server) {
  const agents::ServerFacts facts = client::ask_for_facts(server);
  if (facts.window < kUsefulWindow) {
    print_note(
        fmt::format("The server's context of {} tokens is small for an agent; see --max-context.", facts.window));
  }
  const agents::Setup setup = agents::setup_for(options.agent, facts);
  ForegroundRun run{program, {}, setup.environment, server_ended};
  run.environment.emplace_back(setup.key_variable, server.api_key.empty() ? "none" : server.api_key);
  const PrivateFolder folder;
  if (setup.file) {
    const std::string path = folder.path() + "/settings.json";
    OpenFile(path, OpenFile::Mode::kCreatePrivate).write(setup.file->json);
    run.arguments.push_back(setup.file->flag + path);
  }
  run.arguments.insert(run.arguments.end(), setup.arguments.begin(), setup.arguments.end());
  run.arguments.insert(run.arguments.end(), options.arguments.begin(), options.arguments.end());
  return run_in_foreground(run);
}

}  // namespace

void add_launch_flags(Flags& flags, LaunchOptions& options) {
  flags.group("Agent");
  flags
      .choice("AGENT", options.agent, {agents::kAgents.begin(), agents::kAgents.end()},
              "claude, codex, opencode or aider. It gets whatever follows --")
      .required();
  flags.passed_through = &options.arguments;
  flags.toggle("--print", options.print, "Print the command for a shell, instead of running it");
  add_server_choice(flags, options);
  flags.then([&options] {
    if (options.print && options.own_server) throw BadFlag("--print needs a running server, so it cannot load a model");
    if (options.print && options.url.empty()) options.url = options.local_url();
  });
}

int launch(const LaunchOptions& options) {
  if (options.print) {
    return with_server(options, [&](const client::Server& server, const std::string& /*model*/) {
      const agents::Setup setup = agents::setup_for(options.agent, client::ask_for_facts(server));
      fmt::print("{}", agents::as_script(setup, options.arguments));
      return 0;
    });
  }
  const std::filesystem::path program = find_program(options.agent);
  if (program.empty()) throw Error(fmt::format("there is no {} on the PATH; install it first", options.agent));
  return with_server(options, [&](const client::Server& server, const std::string& /*model*/) {
    return run_agent(program, options, server);
  });
}

}  // namespace tandem::cli
