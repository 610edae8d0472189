#include <fmt/format.h>

#include <filesystem>

#include "common/os/terminal.hpp"
#include "coordinator/api/chat/efforts.hpp"
#include "coordinator/cli/flags/talk_options.hpp"

namespace tandem::cli {
namespace {

void add_reply_flags(Flags& flags, TalkOptions& options) {
  flags.group("Reply");
  auto& fields = options.fields;
  const auto add_number = [&](const char* name, const char* field, double least, double most, const char* help) {
    const auto store = [&fields, field, least, most](const std::string& text) {
      fields[field] = std::to_string(to_real(text, least, most));
    };
    flags.custom(name, "X", store, help);
  };
  const auto add_count = [&](const char* name, const char* field, std::int64_t least, std::int64_t most,
                             const char* help) {
    const auto store = [&fields, field, least, most](const std::string& text) {
      fields[field] = std::to_string(to_whole(text, least, most));
    };
    flags.custom(name, "N", store, help);
  };
  const auto set_effort = [&fields](const std::string& name) {
    TemplateOptions ignored;
    if (!api::apply_effort(name, ignored)) throw BadFlag("must be " + std::string(api::kEffortNames));
    fields["reasoning_effort"] = '"' + name + '"';
  };
  flags.text("--system", "TEXT", options.system, "A system prompt [none]");
  flags.toggle("--no-thinking", [set_effort] { set_effort("none"); }, "Answer without reasoning first");
  flags.custom("--reasoning-effort", "NAME", set_effort, "low, medium or xhigh for Qwen3.8 [the server's]")
      .excludes("--no-thinking");
  add_count("--max-tokens", "max_tokens", 1, kMaxInt, "Tokens in a reply [the server's]");
  flags.toggle(
           "--greedy", [&fields] { fields["temperature"] = "0"; }, "Always take the best token")
      .excludes("--temperature");
  add_number("--temperature", "temperature", 0, api::kMaxTemperature, "0 takes the best token [the server's]");
  add_count("--top-k", "top_k", 0, kMaxInt, "Keep the N likeliest tokens; 0 keeps all [the server's]");
  add_number("--top-p", "top_p", 0, 1, "Keep the likeliest tokens that add up to X [the server's]");
  add_number("--min-p", "min_p", 0, 1, "Keep tokens at least X times as likely as the best [the server's]");
  add_number("--presence-penalty", "presence_penalty", -api::kMaxPenalty, api::kMaxPenalty,
             "Taken once from each token in the reply [the server's]");
  add_count("--seed", "seed", 0, std::numeric_limits<std::int64_t>::max(), "Makes replies repeatable [the server's]");
}

std::string base_url(std::string url) {
  if (url.empty()) throw BadFlag("must not be empty");
  if (url.find("://") == std::string::npos) url.insert(0, "http://");
  if (url.ends_with('/')) url.pop_back();
  if (url.ends_with("/v1")) url.resize(url.size() - 3);
  return url;
}

/// A file or a folder that exists, or one word that looks like a model's path or id.
bool names_a_model(const std::string& text) {
  std::error_code unreachable;
  if (std::filesystem::exists(text, unreachable)) return true;
  if (text.find_first_of(" \t\n") != std::string::npos) return false;
  return text.find('/') != std::string::npos || text.ends_with(".gguf") || text.ends_with(".ninfer");
}

}  // namespace

std::string ServerChoice::local_url() const {
  std::string host = server.host == "0.0.0.0" ? "127.0.0.1" : server.host == "::" ? "::1" : server.host;
  if (host.find(':') != std::string::npos) host = "[" + host + "]";
  return fmt::format("http://{}:{}", host, server.port);
}

void add_server_choice(Flags& flags, ServerChoice& options) {
  flags.group("A running server");
  flags.custom(
      "--url", "URL", [&options](const std::string& url) { options.url = base_url(url); },
      "Use this server, and never start one");
  flags.text("--host", "ADDRESS", options.server.host, "Where to look for one before starting one [127.0.0.1]");
  flags.whole("--port", options.server.port, 0, kMaxPort, "Its port [8080]");
  flags.text("--api-key", "KEY", options.server.api_key, "Its key [none]");

  const std::size_t first = flags.all().size();
  flags.positional("MODEL", options.server.model,
                   "Start a private server with this model, as for serve. The flags from Hardware on do that too");
  add_loading_flags(flags, options.server);
  std::vector<std::string> loading;
  for (std::size_t i = first; i < flags.all().size(); ++i) loading.push_back(flags.all()[i].name);

  flags.then([&flags, &options, loading] {
    const auto typed = [&flags](const std::string& name) { return flags.source_of(name) == Source::kCommandLine; };
    for (const std::string& name : loading) {
      if (!typed(name)) continue;
      if (typed("--url")) throw BadFlag(name + " cannot go with --url, whose server has loaded its model");
      options.own_server = true;
    }
    if (!typed("--url") && (options.own_server || typed("--host") || typed("--port"))) options.url.clear();
  });
}

void add_chat_flags(Flags& flags, TalkOptions& options) {
  add_reply_flags(flags, options);
  add_server_choice(flags, options);
}

void add_run_flags(Flags& flags, TalkOptions& options) {
  flags.group("Question");
  flags.text("--prompt", "TEXT", options.prompt, "The question; - reads it from standard input");
  flags
      .text("--messages", "FILE", options.messages_path,
            "A JSON list of messages, or a whole Chat Completions request; - reads it from standard input")
      .excludes("--prompt");
  add_chat_flags(flags, options);
  flags.group("Question");
  flags.positional("QUESTION", options.prompt, "As --prompt. Whatever is piped in is added to it")
      .excludes("--prompt")
      .excludes("--messages");
  // A lone argument is first read as MODEL. It is the question if nothing else is, and it looks like no model.
  flags.on_typed = [](std::map<std::string, std::string>& typed) {
    const bool has_question = typed.contains("QUESTION") || typed.contains("--prompt") || typed.contains("--messages");
    if (has_question || !typed.contains("MODEL") || names_a_model(typed.at("MODEL"))) return;
    typed["QUESTION"] = typed.at("MODEL");
    typed.erase("MODEL");
  };
  flags.then([&options] {
    if (!options.prompt.empty() || !options.messages_path.empty()) return;
    if (!input_is_piped()) throw BadFlag("give a question, --prompt or --messages");
    options.prompt = "-";
  });
}

}  // namespace tandem::cli
