#include "coordinator/agents/setup.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace tandem::agents {
namespace {

using Json = nlohmann::ordered_json;

/// Reading a long prompt takes minutes on a V100, and most agents give up after five.
constexpr int kTimeoutMs = 30 * 60 * 1000;

/// Codex's catalog replaces its built-in instructions, and must bring its own.
constexpr const char* kCodexInstructions =
    "You are a coding agent in the user's terminal, working in their project folder. Finish the task before you end "
    "your turn. Read the code that matters first, and follow its style and any AGENTS.md. Search with rg if it is "
    "installed. Edit files with apply_patch, keep changes small, and fix causes rather than symptoms. Run the tests or "
    "the build to check your work. Leave the user's own changes alone, and do not commit or run destructive commands "
    "unless asked. End with a short account of what changed, and of what you could not check.";

/// A model's name may hold any bytes. A JSON string is also a TOML string.
std::string to_text(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

/// The agents subtract this from the window to decide when to compact, so it also leaves room for the summary.
int output_limit(const ServerFacts& server) { return std::min(32000, server.window / 4); }

/// Qwen3.8's own default, xhigh, is slow for an agent's many small steps.
std::string effort(const ServerFacts& server) { return server.effort.empty() ? "medium" : server.effort; }

Json modalities(const ServerFacts& server) {
  return server.vision ? Json::array({"text", "image"}) : Json::array({"text"});
}

Setup claude(const ServerFacts& server) {
  Setup setup{"claude", "Claude Code", "ANTHROPIC_AUTH_TOKEN"};
  setup.environment = {{"ANTHROPIC_BASE_URL", server.url},
                       {"ANTHROPIC_API_KEY", ""},  // A key for Anthropic is not for this server to see.
                       {"ANTHROPIC_MODEL", server.model},
                       {"ANTHROPIC_DEFAULT_OPUS_MODEL", server.model},
                       {"ANTHROPIC_DEFAULT_SONNET_MODEL", server.model},
                       {"ANTHROPIC_DEFAULT_HAIKU_MODEL", server.model},
                       {"CLAUDE_CODE_MAX_CONTEXT_TOKENS", std::to_string(server.window)},
                       {"CLAUDE_CODE_MAX_OUTPUT_TOKENS", std::to_string(output_limit(server))},
                       {"API_TIMEOUT_MS", std::to_string(kTimeoutMs)},
                       {"CLAUDE_STREAM_IDLE_TIMEOUT_MS", std::to_string(kTimeoutMs)}};
  if (server.effort == "none") {
    setup.environment.emplace_back("MAX_THINKING_TOKENS", "0");
  } else {
    setup.arguments = {"--effort", effort(server)};
  }
  // The user's own settings would override the environment. Auto mode has Anthropic's servers check each command.
  Json settings{{"disableAutoMode", "disable"}};
  for (const auto& [name, value] : setup.environment) settings["env"][name] = value;
  for (const char* cloud : {"BEDROCK", "FOUNDRY", "VERTEX"})
    settings["env"][fmt::format("CLAUDE_CODE_USE_{}", cloud)] = "";
  setup.file = {"--settings=", to_text(settings)};
  return setup;
}

Setup codex(const ServerFacts& server) {
  Json efforts = Json::array();
  for (const auto& [name, description] : {std::pair{"none", "No reasoning"},
                                          {"low", "Brief reasoning"},
                                          {"medium", "Ordinary reasoning"},
                                          {"xhigh", "Long reasoning"}}) {
    efforts.push_back({{"effort", name}, {"description", description}});
  }
  const Json entry{{"slug", server.model},
                   {"display_name", server.model},
                   {"description", "Served by Tandem"},
                   {"default_reasoning_level", effort(server)},
                   {"supported_reasoning_levels", efforts},
                   {"shell_type", "unified_exec"},
                   {"visibility", "list"},
                   {"supported_in_api", true},
                   {"priority", 0},
                   {"support_verbosity", false},
                   {"apply_patch_tool_type", "freeform"},
                   {"supports_search_tool", true},
                   {"truncation_policy", {{"mode", "tokens"}, {"limit", std::min(10000, server.window / 8)}}},
                   {"context_window", server.window},
                   {"experimental_supported_tools", Json::array()},
                   {"input_modalities", modalities(server)},
                   {"base_instructions", kCodexInstructions}};
  Setup setup{"codex", "Codex", kKeyVariable};
  const auto set = [&](const char* key, const Json& value) {
    setup.arguments.push_back(fmt::format("--config={}={}", key, to_text(value)));
  };
  set("model", server.model);
  set("model_provider", "tandem");
  set("model_context_window", server.window);
  set("model_auto_compact_token_limit", server.window - output_limit(server));
  set("model_reasoning_effort", effort(server));
  set("model_providers.tandem.name", "Tandem");
  set("model_providers.tandem.base_url", server.url + "/v1");
  set("model_providers.tandem.env_key", kKeyVariable);
  set("model_providers.tandem.stream_idle_timeout_ms", kTimeoutMs);
  set("web_search", "disabled");  // It runs on OpenAI's servers.
  setup.file = {"--config=model_catalog_json=", to_text({{"models", Json::array({entry})}})};
  return setup;
}

Setup opencode(const ServerFacts& server) {
  const Json model{{"limit", {{"context", server.window}, {"output", output_limit(server)}}},
                   {"reasoning", true},
                   {"modalities", {{"input", modalities(server)}, {"output", {"text"}}}},
                   {"options", {{"reasoningEffort", effort(server)}}}};
  const Json options{{"baseURL", server.url + "/v1"},
                     {"apiKey", fmt::format("{{env:{}}}", kKeyVariable)},
                     {"timeout", kTimeoutMs},
                     {"chunkTimeout", kTimeoutMs}};
  const Json provider{{"npm", "@ai-sdk/openai-compatible"}, {"options", options}, {"models", {{server.model, model}}}};
  const Json config{{"model", "tandem/" + server.model}, {"provider", {{"tandem", provider}}}};
  return {"opencode", "opencode", kKeyVariable, {{"OPENCODE_CONFIG_CONTENT", to_text(config)}}};
}

Setup aider(const ServerFacts& server) {
  const std::string name = "openai/" + server.model;
  const Json metadata{{"max_input_tokens", server.window - output_limit(server)},
                      {"max_output_tokens", output_limit(server)},
                      {"input_cost_per_token", 0},
                      {"output_cost_per_token", 0},
                      {"supports_vision", server.vision},
                      {"litellm_provider", "openai"},
                      {"mode", "chat"}};
  Setup setup{"aider", "aider", "AIDER_OPENAI_API_KEY"};
  setup.arguments = {"--model=" + name, "--openai-api-base=" + server.url + "/v1",
                     fmt::format("--timeout={}", kTimeoutMs / 1000), "--reasoning-effort=" + effort(server),
                     "--no-check-model-accepts-settings"};
  setup.file = {"--model-metadata-file=", to_text({{name, metadata}})};
  return setup;
}

std::string shell_word(std::string_view text) {
  constexpr std::string_view kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:,./-";
  if (!text.empty() && text.find_first_not_of(kPlain) == std::string_view::npos) return std::string(text);
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? std::string_view(R"('\'')") : std::string_view(&letter, 1);
  return word + "'";
}

}  // namespace

Setup setup_for(std::string_view agent, const ServerFacts& server) {
  constexpr std::array kSetups{claude, codex, opencode, aider};
  return kSetups.at(std::ranges::find(kAgents, agent) - kAgents.begin())(server);
}

std::string as_script(const Setup& setup, const std::vector<std::string>& arguments) {
  std::string script;
  if (setup.file)
    script = fmt::format("settings=$(mktemp)\nprintf %s {} >\"$settings\"\n", shell_word(setup.file->json));
  script += fmt::format("{}=\"${{{}:-none}}\"", setup.key_variable, kKeyVariable);
  const auto add_line = [&script](const std::string& words) { script += " \\\n  " + words; };
  for (const auto& [name, value] : setup.environment) add_line(name + "=" + shell_word(value));
  add_line(setup.program);
  if (setup.file) add_line(setup.file->flag + "\"$settings\"");
  for (const std::string& argument : setup.arguments) add_line(shell_word(argument));
  for (const std::string& argument : arguments) script += " " + shell_word(argument);
  return script + "\n";
}

}  // namespace tandem::agents
