#include "coordinator/api/anthropic/request.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "coordinator/api/no_effect.hpp"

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
  for (const Field& part : system.one_or_many()) {
    content.append(without_billing_line(read_part(part, Unreadable::kNote)), kParagraph);
  }
  return content;
}

std::string block_type(const Field& block) {
  return block.json().is_string() ? "text" : block["type"].string().value_or("text");
}

/// A deferred tool is shown at the first block that names it.
void load_tools(const Field& block, Message& message, ToolSet& tools) {
  const std::string type = block_type(block);
  if (type == "tool_reference") tools.show(block["tool_name"].string_or_empty(), message.tools);
  if (type == "tool_addition") tools.show(block["tool"]["name"].string_or_empty(), message.tools);
}

Message read_tool_result(const Field& block, ToolSet& tools) {
  Message result{.role = Role::kTool, .content = {}, .call_id = block["tool_use_id"].string_or_empty()};
  for (const Field& part : block["content"].one_or_many()) {
    add_part(result, part, Unreadable::kNote, kParagraph);
    load_tools(part, result, tools);
  }
  if (block["is_error"].json() == true) mark_failed(result);
  return result;
}

/// Tool results become messages of their own, before the text that came with them. Those of hosted tools lie inside an
/// assistant's message, and cut it in two.
void add_message(const Field& field, bool last, Chat& chat) {
  std::vector<Message>& messages = chat.conversation.messages;
  const Role role = read_role(field["role"]);
  const std::vector<Field> blocks = field["content"].one_or_many();
  const auto is_result = [](const Field& block) { return block_type(block).ends_with("tool_result"); };
  const bool has_results = std::ranges::any_of(blocks, is_result);
  // A file that a tool has opened arrives beside its result, and the user cannot take it back.
  const Unreadable unreadable = unreadable_in(role, last && !has_results);
  Message message{.role = role, .content = {}};
  for (const Field& block : blocks) {
    if (is_result(block)) {
      if (!message.tool_calls.empty()) messages.push_back(std::exchange(message, {.role = role, .content = {}}));
      messages.push_back(read_tool_result(block, chat.tools));
    } else if (block_type(block).ends_with("tool_use")) {
      message.tool_calls.push_back(
          {block["name"].string().value_or(""), read_arguments(block["input"]), block["id"].string_or_empty()});
    } else {
      add_part(message, block, unreadable, kParagraph);
      if (role != Role::kAssistant) load_tools(block, message, chat.tools);
    }
  }
  if (!has_results || !message.content.empty() || !message.tool_calls.empty()) messages.push_back(std::move(message));
}

/// Tools that Anthropic itself would run or define are left out, unless the request has no others.
void add_tools(const Field& body, Chat& chat) {
  const std::vector<Field> tools = body["tools"].items();
  std::vector<std::string> deferred;
  bool relies_on_hosted_search = false;
  for (const Field& tool : tools) {
    const std::string type = tool["type"].string().value_or("custom");
    if (type != "custom" && !tool["input_schema"].present()) {
      log_no_effect("hosted tool", type);
      relies_on_hosted_search = relies_on_hosted_search || type.starts_with("tool_search");
      continue;
    }
    const std::string name = read_tool_name(tool);
    chat.tools.add(tool, name, function_tool(name, tool["description"].json(), tool["input_schema"].json()));
    tool["defer_loading"].json() == true ? deferred.push_back(name) : chat.tools.show(name, chat.conversation.tools);
  }
  if (relies_on_hosted_search || chat.conversation.tools.empty()) {  // Nothing could load them.
    for (const std::string& name : deferred) chat.tools.show(name, chat.conversation.tools);
  }
  if (!tools.empty() && chat.conversation.tools.empty() && read_tool_choice(body["tool_choice"]).offers_tools) {
    const Field type = tools.front()["type"];
    type.refuse(fmt::format("is {:.64}, a hosted tool that this server does not have", type.required_string()));
  }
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
  add_tools(body, chat);
  for (const Field& message : messages) add_message(message, &message == &messages.back(), chat);
  const Field choice = body["tool_choice"];
  if (choice.json().is_object() && choice["disable_parallel_tool_use"].boolean() == true)
    chat.demands.single_call = true;
  choose_tools(chat, choice);
  if (body["metadata"].json().is_object()) chat.cache_key += body["metadata"]["user_id"].string_or_empty();
  return chat;
}

}  // namespace tandem::api
