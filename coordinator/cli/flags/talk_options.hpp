// The flags of the commands that are a server's clients.
#pragma once

#include <map>
#include <string>

#include "coordinator/cli/flags/options.hpp"

namespace tandem::cli {

/// Which server a command is the client of.
struct ServerChoice {
  std::string url;  ///< Of a running server, without /v1. If empty, `server` has the host and port to try.
  ServeOptions server;
  bool own_server = false;  ///< The command line says how to load a model, so a running server will not do.

  /// Where a server with the host and port of `server` is reached.
  [[nodiscard]] std::string local_url() const;
};

struct TalkOptions : ServerChoice {
  std::string system;
  std::map<std::string, std::string> fields;  ///< Of the request, as JSON.
  std::string prompt;                         ///< "-" is standard input, as for `messages_path`.
  std::string messages_path;
};

void add_server_choice(Flags& flags, ServerChoice& options);
void add_chat_flags(Flags& flags, TalkOptions& options);
void add_run_flags(Flags& flags, TalkOptions& options);

}  // namespace tandem::cli
