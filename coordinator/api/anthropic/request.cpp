#include "coordinator/api/anthropic/request.hpp"

#include <fmt/format.h>

#include <utility>

namespace tandem::api {
namespace {

/// Claude Code's billing line differs between requests, and would make each prompt new from its first token.
Content without_billing_line(Content block) {
  std::string text = block.text();
  if (!text.starts_with("x-anthropic-billing-header:")) return block;
  return std::move(text.erase(0, text.find('\n')));
}

Content read_system(const Field& system) {
  Content content;
  for (const Field& part : system.json().is_string() ? std::vector{system} : system.items()) {
    content.append(without_billing_line(read_part(part, Unreadable::kNote)), kParagraph);
  }
  return content;
}

/// Tool results become messages of their own, before the text that came with them.
void add_message(const Field& field, bool last, std::vector<Message>& messages) {
  Message message{.role = read_role(field["role"]), .content = {}};
  const std::size_t earlier = messages.size();
  const Field content = field["content"];
  for (const Field& part : content.json().is_string() ? std::vector{content} : content.items()) {
    const std::string type = part.json().is_string() ? "text" : part["type"].string().value_or("text");
    if (type == "tool_result") {
      messages.push_back({Role::kTool, read_content(part["content"], Unreadable::kNote, kParagraph)});
      messages.back().call_id = read_call_id(part["tool_use_id"]);
    } else if (type == "tool_use") {
      message.tool_calls.push_back(
          {part["name"].string().value_or(""), read_arguments(part["input"]), read_call_id(part["id"])});
    } else if (type == "thinking") {
      message.reasoning = message.reasoning.value_or("") + part["thinking"].string().value_or("");
    } else if (type != "redacted_thinking") {
      message.content.append(read_part(part, unreadable_in(message.role, last)), kParagraph);
    }
  }
  if (messages.size() == earlier || !message.content.empty()) messages.push_back(std::move(message));
}

/// Tools that Anthropic itself would run or define are left out, unless the request has no others.
void add_tools(const Field& body, Chat& chat) {
  const Field choice = body["tool_choice"];
  if (!read_tool_choice(choice).offers_tools) return;
  chat.demands.single_call = choice["disable_parallel_tool_use"].boolean().value_or(false);
  const std::vector<Field> tools = body["tools"].items();
  for (const Field& tool : tools) {
    if (tool["type"].string().value_or("custom") != "custom" && !tool["input_schema"].present()) continue;
    add_tool(chat, tool, function_tool(read_tool_name(tool), tool["description"].json(), tool["input_schema"].json()));
  }
  if (!tools.empty() && chat.conversation.tools.empty()) {
    const Field type = tools.front()["type"];
    type.refuse(fmt::format("is {:.64}, a hosted tool that this server does not have", type.required_string()));
  }
  choose_tools(chat, choice);
}

}  // namespace

Chat read_messages_request(const Field& body, const ServedModel& model) {
  TemplateOptions defaults = model.defaults.template_options;
  defaults.enable_thinking = false;  // In this protocol, a request that wants thinking asks for it.
  Chat chat = begin_chat(body, defaults);
  apply_effort(body["output_config"]["effort"], chat.options);
  const Field format = body["output_config"]["format"];
  chat.demands.format = read_output_format(format.present() ? format : body["output_format"]);
  if (Content system = read_system(body["system"]); !system.empty()) {
    chat.conversation.messages.push_back({Role::kSystem, std::move(system)});
  }
  const std::vector<Field> messages = body["messages"].items();
  if (messages.empty()) body["messages"].refuse("must be an array of at least one message");
  for (const Field& message : messages) add_message(message, &message == &messages.back(), chat.conversation.messages);
  add_tools(body, chat);
  return chat;
}

}  // namespace tandem::api
