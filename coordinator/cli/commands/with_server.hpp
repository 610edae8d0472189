// Finds a running server for a command that is its client, or starts a private one.
#pragma once

#include <functional>
#include <string>

#include "coordinator/cli/flags/talk_options.hpp"
#include "coordinator/client/conversation.hpp"

namespace tandem::cli {

/// Takes the server and its model's name, and returns the exit code.
using ClientWork = std::function<int(const client::Server&, const std::string& model)>;

/// Does the work once the model is loaded, and returns the exit code. A private server ends with the work.
int with_server(const ServerChoice& choice, const ClientWork& work);

/// Whether the private server has ended.
bool server_ended();
/// Whether it has, or Ctrl-C was pressed since forget_interrupt().
bool cancelled();
void forget_interrupt();

}  // namespace tandem::cli
