// What each coding agent must be told to work well with a server. `tandem launch` and the panel both take it from here.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tandem::agents {

/// The names of their programs.
inline constexpr std::array<std::string_view, 4> kAgents{"claude", "codex", "opencode", "aider"};
/// The variable that a script takes the server's key from, so that it never shows the key.
inline constexpr const char* kKeyVariable = "TANDEM_API_KEY";

struct ServerFacts {
  std::string url;  ///< Without /v1.
  std::string model;
  int window = 0;  ///< Tokens in a prompt and its reply.
  bool vision = false;
  std::string effort;  ///< The server's default: none, low, medium or xhigh. Empty if it leaves that to the model.
};

/// Settings that an agent reads only from a file.
struct SettingsFile {
  std::string flag;  ///< The file's path is appended to it.
  std::string json;  ///< One line.
};

/// One run of an agent. It changes none of the user's configuration.
struct Setup {
  std::string program;
  std::string title;
  std::string key_variable;  ///< Where the agent looks for the server's key.
  std::vector<std::pair<std::string, std::string>> environment{};
  std::vector<std::string> arguments{};
  std::optional<SettingsFile> file{};
};

/// `agent` is one of kAgents.
Setup setup_for(std::string_view agent, const ServerFacts& server);

/// The same run as one command of a POSIX shell, with `arguments` after the setup's own.
std::string as_script(const Setup& setup, const std::vector<std::string>& arguments = {});

}  // namespace tandem::agents
