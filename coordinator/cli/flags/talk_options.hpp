// The flags of `tandem chat` and `tandem run`.
#pragma once

#include <map>
#include <string>

#include "coordinator/cli/flags/options.hpp"

namespace tandem::cli {

struct TalkOptions {
  std::string url;  ///< Of a running server, without /v1. If empty, `server` has the host and port to try.
  ServeOptions server;
  bool own_server = false;  ///< The command line says how to load a model, so a running server will not do.

  std::string system;
  std::map<std::string, std::string> fields;  ///< Of the request, as JSON.
  std::string prompt;                         ///< "-" is standard input, as for `messages_path`.
  std::string messages_path;
};

void add_chat_flags(Flags& flags, TalkOptions& options);
void add_run_flags(Flags& flags, TalkOptions& options);

}  // namespace tandem::cli
