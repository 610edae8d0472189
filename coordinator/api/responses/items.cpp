#include "coordinator/api/responses/items.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "coordinator/api/no_effect.hpp"

namespace tandem::api {
namespace {

constexpr const char* kToolSearch = "tool_search";
constexpr std::string_view kCallSuffix = "_call";
constexpr const char* kAskForSummary =
    "Summarize this conversation for an assistant that will go on with it and can read nothing else. Give the user's "
    "requests, what has been done and learned, the names, paths and values that matter, and what is left to do.";
constexpr const char* kBeforeSummary = "This is a summary of the conversation so far:\n\n";

bool is_client_search(const Field& tool) {
  return tool["type"].json() == kToolSearch && tool["execution"].json() == "client";
}

/// Where a list of tools is shown.
struct Showing {
  std::vector<std::string>& place;
  bool defers = false;  ///< Those marked `defer_loading` wait until a search finds them.
};

/// Hosted tools, such as web_search, are left out.
void add_tools(const Field& tools, const std::string& space, const Showing& showing, ResponsesRequest& request) {
  using Kind = ClientTool::Kind;
  for (const Field& tool : tools.items()) {
    const std::string type = tool["type"].string().value_or("function");
    if (type == "namespace") {
      add_tools(tool["tools"], read_tool_name(tool), showing, request);
    } else if (type == "function" || type == "custom" || is_client_search(tool)) {
      const Kind named_kind = type == "custom" ? Kind::kCustom : Kind::kFunction;
      const ClientTool known = type == kToolSearch ? ClientTool{Kind::kSearch, kToolSearch}
                                                   : ClientTool{named_kind, read_tool_name(tool), space};
      const std::string name = flat_name(known.space, known.name);
      request.tools.insert_or_assign(name, known);
      const Json parameters = type == "custom" ? custom_parameters(tool["format"]) : tool["parameters"].json();
      request.chat.tools.add(tool, name, function_tool(name, tool["description"].json(), parameters));
      if (!showing.defers || tool["defer_loading"].json() != true) request.chat.tools.show(name, showing.place);
    } else {
      log_no_effect("hosted tool", type);
    }
  }
}

/// What this server wrote into `encrypted_content`. Another server's cannot be read.
std::optional<std::string> read_own_content(const Field& item) {
  const std::string replayed = item["encrypted_content"].string_or_empty();
  if (replayed.starts_with(kReasoningPrefix)) return replayed.substr(kReasoningPrefix.size());
  if (!replayed.empty()) log_no_effect("field", "encrypted_content of another server");
  return std::nullopt;
}

std::string read_reasoning(const Field& item) {
  if (std::optional<std::string> own = read_own_content(item)) return std::move(*own);
  const std::string text = read_content(item["content"], Unreadable::kNote, kParagraph).text();
  return text.empty() ? read_content(item["summary"], Unreadable::kNote, kParagraph).text() : text;
}

/// The first of these members that is there.
Field first_of(const Field& item, std::initializer_list<const char*> names) {
  const auto* found = std::ranges::find_if(names, [&](const char* name) { return item[name].present(); });
  return item[found != names.end() ? *found : *names.begin()];
}

/// A call of a built-in tool, such as `shell_call`, has no name but its type.
ToolCall read_call(const Field& item, const std::string& type) {
  const bool is_named = type == "function_call" || item["name"].present();
  std::string name = is_named ? flat_name(item["namespace"].string().value_or(""), item["name"].string().value_or(""))
                              : type.substr(0, type.size() - kCallSuffix.size());
  const Field given = first_of(item, {"arguments", "action", "operation", "input", "queries", "code"});
  const bool is_bare = given.present() && !given.path().ends_with("arguments") && !given.json().is_object();
  return {std::move(name),
          type == "custom_tool_call" || is_bare ? to_text({{"input", given.json()}}) : read_arguments(given),
          item["call_id"].string_or_empty()};
}

/// Text, parts, or anything else as JSON.
Content read_output(const Field& output, const std::string& type) {
  const Json& value = output.json();
  if (type == "computer_call_output" && value.is_object()) return read_part(output, Unreadable::kNote);
  const bool has_parts = value.is_array() && (type == "function_call_output" || type == "custom_tool_call_output");
  return has_parts || value.is_string() || value.is_null() ? read_content(output, Unreadable::kNote, "\n")
                                                           : to_text(value);
}

Message read_result(const Field& item, const std::string& type) {
  Message result{.role = Role::kTool,
                 .content = read_output(first_of(item, {"output", "outputs", "results", "error"}), type),
                 .call_id = item["call_id"].string_or_empty()};
  const bool failed = item["status"].json() == "failed" || item["is_error"].json() == true || item["error"].present();
  if (failed) mark_failed(result);
  return result;
}

/// One turn of the model comes back as several items.
Message& assistant_turn(std::vector<Message>& messages) {
  if (messages.empty() || messages.back().role != Role::kAssistant) messages.push_back({Role::kAssistant, ""});
  return messages.back();
}

/// A tool that another server ran has its result in the same item, and without one there is nothing to show.
void add_call(const Field& item, const std::string& type, std::vector<Message>& messages) {
  const bool has_result = first_of(item, {"output", "outputs", "results", "error"}).present();
  const bool is_clients = type == "function_call" || type == "custom_tool_call" || type == "tool_search_call";
  if (!is_clients && !has_result && !item["call_id"].present()) return log_no_effect("input item", type);
  assistant_turn(messages).tool_calls.push_back(read_call(item, type));
  if (has_result && !is_clients) messages.push_back(read_result(item, type));
}

/// Before the conversation begins, the template has one system message.
Message& system_turn(std::vector<Message>& messages) {
  if (messages.size() != 1 || messages[0].role != Role::kSystem) messages.push_back({Role::kSystem, ""});
  return messages.back();
}

void add_message_item(const Field& item, bool last, std::vector<Message>& messages) {
  Message message{.role = read_role(item["role"]), .content = {}};
  add_content(message, item["content"], unreadable_in(message.role, last), "\n");
  if (message.role != Role::kAssistant && message.role != Role::kSystem) return messages.push_back(std::move(message));
  Message& turn = message.role == Role::kAssistant ? assistant_turn(messages) : system_turn(messages);
  turn.content.append(std::move(message.content), kParagraph);
  if (message.reasoning) add_reasoning(turn, *message.reasoning);
}

Message read_agent_message(const Field& item) {
  Message message;
  const std::string author = item["author"].string_or_empty();
  if (!author.empty()) message.content = fmt::format("From {}:", author);
  add_content(message, item["content"], Unreadable::kNote, "\n");
  return message;
}

Message read_found_tools(const Field& item, ResponsesRequest& request) {
  Message result{.role = Role::kTool, .content = {}, .call_id = item["call_id"].string_or_empty()};
  add_tools(item["tools"], "", {result.tools}, request);
  if (result.tools.empty()) result.content = "No new tools were found.";
  return result;
}

void add_declared_tools(const Field& item, ResponsesRequest& request) {
  std::vector<std::string> shown;
  const bool can_search =
      request.tools.contains(kToolSearch) || std::ranges::any_of(item["tools"].items(), is_client_search);
  add_tools(item["tools"], "", {shown, can_search}, request);
  if (shown.empty()) return;
  Conversation& conversation = request.chat.conversation;
  const bool has_begun = conversation.messages.size() > 1 ||
                         (!conversation.messages.empty() && conversation.messages[0].role != Role::kSystem);
  std::ranges::move(shown,
                    std::back_inserter(has_begun ? system_turn(conversation.messages).tools : conversation.tools));
}

}  // namespace

void add_request_tools(const Field& tools, ResponsesRequest& request) {
  add_tools(tools, "", {request.chat.conversation.tools, std::ranges::any_of(tools.items(), is_client_search)},
            request);
}

void add_item(const Field& item, bool last, ResponsesRequest& request) {
  std::vector<Message>& messages = request.chat.conversation.messages;
  const std::string type = item["type"].string().value_or("message");
  if (type == "message") {
    add_message_item(item, last, messages);
  } else if (type == "agent_message") {
    messages.push_back(read_agent_message(item));
  } else if (type == "reasoning") {
    add_reasoning(assistant_turn(messages), read_reasoning(item));
  } else if (type.ends_with(kCallSuffix)) {
    add_call(item, type, messages);
  } else if (type.ends_with("_call_output")) {
    messages.push_back(read_result(item, type));
  } else if (type == "tool_search_output") {
    messages.push_back(read_found_tools(item, request));
  } else if (type == "additional_tools") {
    add_declared_tools(item, request);
  } else if (type == "compaction_trigger") {
    request.compacts = last;
    if (last) messages.push_back({Role::kUser, kAskForSummary});
  } else if (type == "compaction") {
    if (const auto summary = read_own_content(item)) messages.push_back({Role::kUser, kBeforeSummary + *summary});
  } else {
    log_no_effect("input item", type);
  }
}

}  // namespace tandem::api
