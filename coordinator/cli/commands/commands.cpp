#include "coordinator/cli/commands/bench.hpp"
#include "coordinator/cli/commands/doctor.hpp"
#include "coordinator/cli/commands/inspect.hpp"
#include "coordinator/cli/commands/launch.hpp"
#include "coordinator/cli/commands/perplexity.hpp"
#include "coordinator/cli/commands/serve.hpp"
#include "coordinator/cli/commands/talk.hpp"
#include "coordinator/cli/flags/command_line.hpp"

namespace tandem::cli {

std::vector<Command> all_commands() {
  return {
      command("serve", "Serve a model over HTTP, with a web panel", add_serve_flags, serve),
      command("launch", "Run a coding agent against a server", add_launch_flags, launch),
      command("chat", "Hold a conversation in the terminal", add_chat_flags, chat),
      command("run", "Print the answer to one question", add_run_flags, run_once),
      command("bench", "Time prefill and decode, with or without a model", add_bench_flags, run_bench),
      command("inspect", "Describe a model, and plan its memory", add_inspect_flags, run_inspect),
      command("perplexity", "Score a text, and compare with a saved run", add_perplexity_flags, run_perplexity),
      command("doctor", "Check the driver, the GPUs and their link", add_doctor_flags, run_doctor),
  };
}

}  // namespace tandem::cli
