#include "coordinator/cli/commands/talk.hpp"

#include <fmt/format.h>

#include <sstream>

#include "common/byte_order_mark.hpp"
#include "common/error.hpp"
#include "common/os/signals.hpp"
#include "common/os/terminal.hpp"
#include "coordinator/api/chat/efforts.hpp"
#include "coordinator/cli/commands/with_server.hpp"
#include "coordinator/cli/flags/text_input.hpp"
#include "coordinator/cli/terminal/line_editor.hpp"
#include "coordinator/cli/terminal/reply_printer.hpp"
#include "coordinator/client/conversation.hpp"

namespace tandem::cli {
namespace {

constexpr const char* kChatHelp =
    "/new      Start another conversation\n"
    "/retry    Answer the last message again\n"
    "/think    Set the reasoning: off, on, or an effort such as low\n"
    "/exit     Leave, as Ctrl-D does\n"
    "Ctrl-C stops a reply. A backslash at the end of a line continues the message.";

std::string read_input(const std::string& path) {
  std::string text = read_text_file(path);
  if (text.empty()) throw Error((path == "-" ? "standard input" : path) + " is empty");
  return text;
}

/// The question that was typed, then whatever is piped in.
std::string read_question(const std::string& typed) {
  if (typed == "-") return read_input("-");
  require_utf8(typed, "the question");
  const std::string piped = input_is_piped() ? read_text_file("-") : "";
  return piped.empty() ? typed : typed + "\n\n" + piped;
}

void begin(client::Conversation& conversation, const TalkOptions& options) {
  if (!options.system.empty()) conversation.add("system", options.system);
  if (!options.messages_path.empty()) conversation.load(read_input(options.messages_path), options.messages_path);
  if (!options.prompt.empty()) conversation.add("user", read_question(options.prompt));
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

void set_thinking(const std::string& level, client::Conversation& conversation) {
  const std::string effort = level == "off" ? "none" : level == "on" ? "medium" : level;
  if (TemplateOptions ignored; !api::apply_effort(effort, ignored)) {
    print_note(fmt::format("/think takes off, on, {}.", api::kEffortNames));
    return;
  }
  conversation.set("reasoning_effort", '"' + effort + '"');
  print_note(effort == "none" ? "Thinking is off." : "The reasoning effort is " + effort + ".");
}

/// Acts on what was typed, and returns whether a reply is due.
bool take(const std::string& line, client::Conversation& conversation) {
  if (line.find_first_not_of(" \t\n") == std::string::npos) return false;
  if (constexpr std::string_view kThink = "/think "; (line + " ").starts_with(kThink)) {
    std::string level;
    std::istringstream(line.substr(kThink.size() - 1)) >> level;
    set_thinking(level, conversation);
    return false;
  }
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
    while (!server_ended()) {
      forget_interrupt();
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
