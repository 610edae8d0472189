#include "coordinator/cli/commands/talk.hpp"

#include <spdlog/spdlog.h>

#include <atomic>
#include <random>
#include <thread>

#include "common/error.hpp"
#include "common/os/signals.hpp"
#include "coordinator/cli/commands/serve.hpp"
#include "coordinator/cli/flags/text_input.hpp"
#include "coordinator/cli/terminal/line_editor.hpp"
#include "coordinator/cli/terminal/reply_printer.hpp"
#include "coordinator/client/conversation.hpp"

namespace tandem::cli {
namespace {

constexpr const char* kChatHelp =
    "/new      Start another conversation\n"
    "/retry    Answer the last message again\n"
    "/exit     Leave, as Ctrl-D does\n"
    "Ctrl-C stops a reply. A backslash at the end of a line continues the message.";

std::atomic<bool> interrupted = false;  ///< By Ctrl-C.
std::atomic<bool> server_ended = false;

bool cancelled() { return interrupted || server_ended; }

/// Takes the server and its model's name, and returns the exit code.
using Talk = std::function<int(const client::Server&, const std::string& model)>;

int talk_to(const client::Server& server, const Talk& talk) {
  catch_interrupts([](int /*signal*/) { interrupted = true; });
  try {
    const std::optional<std::string> model = client::await_model(server, cancelled);
    return model ? talk(server, *model) : kExitInterrupted;
  } catch (const std::exception& error) {
    print_error(error.what());
    return kExitFailure;
  }
}

/// On a free port, and with a key that keeps the machine's other users out.
int talk_to_own_server(ServeOptions options, const Talk& talk) {
  std::random_device entropy;
  const std::string key = fmt::format("{:08x}{:08x}{:08x}{:08x}", entropy(), entropy(), entropy(), entropy());
  options.host = "127.0.0.1";
  options.port = 0;
  options.cluster.worker_metrics_port = 0;
  options.api_key = key;

  int code = kExitFailure;
  std::jthread talker;
  options.on_ready = [&](const std::string& url) {
    if (std::getenv("TANDEM_LOG") == nullptr) spdlog::set_level(spdlog::level::err);
    talker = std::jthread([&, url](const std::stop_token& stop) {
      const std::stop_callback notice(stop, [] { server_ended = true; });
      code = talk_to({url, key}, talk);
      request_stop();
    });
  };
  const int server_code = serve(std::move(options));
  talker = {};
  return server_code == 0 ? code : server_code;
}

/// An address that a server listens on, as one that reaches it.
std::string url_of(const ServeOptions& options) {
  std::string host = options.host == "0.0.0.0" ? "127.0.0.1" : options.host == "::" ? "::1" : options.host;
  if (host.find(':') != std::string::npos) host = "[" + host + "]";
  return fmt::format("http://{}:{}", host, options.port);
}

int with_server(const TalkOptions& options, const Talk& talk) {
  if (options.own_server) return talk_to_own_server(options.server, talk);
  const client::Server server{options.url.empty() ? url_of(options.server) : options.url, options.server.api_key};
  if (!options.url.empty() || client::is_running(server)) return talk_to(server, talk);
  spdlog::info("No server answers at {}, so starting a private one", server.url);
  return talk_to_own_server(options.server, talk);
}

std::string read_input(const std::string& path) {
  std::string text = read_text_file(path);
  if (text.empty()) throw Error((path == "-" ? "standard input" : path) + " is empty");
  return text;
}

void begin(client::Conversation& conversation, const TalkOptions& options) {
  if (!options.system.empty()) conversation.add("system", options.system);
  if (!options.messages_path.empty()) conversation.load(read_input(options.messages_path), options.messages_path);
  if (!options.prompt.empty()) conversation.add("user", options.prompt == "-" ? read_input("-") : options.prompt);
  for (const auto& [field, value] : options.fields) conversation.set(field, value);
}

/// Returns whether the reply came to its end.
bool answer(client::Conversation& conversation, const client::Server& server) {
  ReplyPrinter printer;
  const client::Reply reply =
      conversation.ask(server, {.reasoning = std::bind_front(&ReplyPrinter::reasoning, &printer),
                                .text = std::bind_front(&ReplyPrinter::text, &printer),
                                .cancelled = cancelled});
  printer.end_line();
  printer.text(reply.tool_calls);
  printer.end_line();
  if (reply.finish_reason == "length") print_note("The reply was cut off at the token limit.");
  print_note(reply.finish_reason.empty() ? "Stopped." : reply.statistics);
  return !reply.finish_reason.empty();
}

/// Acts on what was typed, and returns whether a reply is due.
bool take(const std::string& line, client::Conversation& conversation) {
  if (line.find_first_not_of(" \t\n") == std::string::npos) return false;
  const bool is_command = line.starts_with('/') && line.find_first_of(" \n/.", 1) == std::string::npos;
  if (!is_command) {
    conversation.forget_question();  // One that failed, or was stopped before its answer began.
    conversation.add("user", line);
    return true;
  }
  if (line == "/retry" && conversation.forget_reply()) return true;
  if (line == "/new") conversation.clear();
  print_note(line == "/new" ? "A new conversation begins." : line == "/retry" ? "Nothing was asked yet." : kChatHelp);
  return false;
}

}  // namespace

int chat(const TalkOptions& options) {
  client::Conversation conversation;
  begin(conversation, options);
  return with_server(options, [&conversation](const client::Server& server, const std::string& model) {
    print_note(fmt::format("Chatting with {} at {}. /help lists the commands.", model, server.url));
    LineEditor editor(cancelled);
    int code = 0;
    while (!server_ended) {
      interrupted = false;
      const std::optional<std::string> line = editor.read();
      if (!line || line == "/exit" || line == "/quit") break;
      try {
        require_utf8(*line, "the message");
        if (!take(std::string(without_byte_order_mark(*line)), conversation)) continue;
        answer(conversation, server);
        code = 0;
      } catch (const Error& error) {
        print_error(error.what());
        code = kExitFailure;
      }
    }
    return code;
  });
}

int run_once(const TalkOptions& options) {
  client::Conversation conversation;
  begin(conversation, options);
  return with_server(options, [&conversation](const client::Server& server, const std::string& /*model*/) {
    return answer(conversation, server) ? 0 : kExitInterrupted;
  });
}

}  // namespace tandem::cli
