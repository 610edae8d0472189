#include "coordinator/api/chat_prompt.hpp"

namespace tandem::api {
namespace {

Role read_role(const Field& field) {
  const std::string role = field.required_string();
  if (role == "system" || role == "developer") return Role::kSystem;
  if (role == "user") return Role::kUser;
  if (role == "assistant") return Role::kAssistant;
  if (role == "tool") return Role::kTool;
  field.refuse("must be system, developer, user, assistant or tool");
}

std::string read_content(const Field& content) {
  if (content.json().is_string()) return content.required_string();
  if (content.present() && !content.json().is_array()) content.refuse("must be a string or an array of parts");
  std::string text;
  for (const Field& part : content.items()) {
    const std::string type = part["type"].string().value_or("text");
    if (type != "text" && type != "refusal") {
      part["type"].refuse("must be \"text\": image_url, audio, video and file parts are not supported");
    }
    text += part[type].required_string();
  }
  return text;
}

/// History is replayed forever, so arguments of any kind are accepted.
ToolCall read_tool_call(const Field& function) {
  const Field arguments = function["arguments"];
  return {.name = function["name"].required_string(),
          .arguments = arguments.json().is_string() ? arguments.required_string() : to_text(arguments.json())};
}

Message read_message(const Field& field) {
  Message message{.role = read_role(field["role"]), .content = read_content(field["content"])};
  if (message.role != Role::kAssistant) return message;
  for (const char* name : {"reasoning_text", "reasoning", "reasoning_content"}) {
    if (field[name].json().is_string()) message.reasoning = field[name].string();
  }
  for (const Field& call : field["tool_calls"].items()) message.tool_calls.push_back(read_tool_call(call["function"]));
  return message;
}

std::vector<std::string> read_tools(const Field& body) {
  const Field choice = body["tool_choice"];
  if (choice.json() == "none") return {};
  if (choice.present() && choice.json() != "auto") choice.refuse(R"(other than "auto" or "none" is not supported)");
  std::vector<std::string> tools;
  for (const Field& tool : body["tools"].items()) {
    if (tool["type"].string().value_or("function") != "function") tool["type"].refuse("must be \"function\"");
    if (tool["function"]["name"].required_string().empty()) tool["function"]["name"].refuse("must not be empty");
    tools.push_back(to_text(tool.json()));
  }
  return tools;
}

/// "high" is what several clients send by default, so it does not select the slowest effort.
void apply_effort(const Field& field, TemplateOptions& options) {
  if (!field.present()) return;
  const std::string effort = field.required_string();
  if (effort == "none") {
    options.enable_thinking = false;
  } else if (effort == "minimal" || effort == "low") {
    options.reasoning_effort = ReasoningEffort::kLow;
  } else if (effort == "medium" || effort == "high") {
    options.reasoning_effort = ReasoningEffort::kMedium;
  } else if (effort == "xhigh" || effort == "max") {
    options.reasoning_effort = ReasoningEffort::kXhigh;
  } else {
    field.refuse("must be none, minimal, low, medium, high, xhigh or max");
  }
}

void apply_switch(const Field& field, std::optional<bool>& option) {
  if (field.present()) option = field.boolean();
}

/// Clients have many ways to ask for thinking. The later ones here win.
TemplateOptions read_template_options(const Field& body, TemplateOptions options) {
  for (const Field& effort : {body["reasoning"]["effort"], body["reasoning_effort"]}) {
    if (effort.present()) options.enable_thinking = true;
    apply_effort(effort, options);
  }
  apply_switch(body["reasoning"]["enabled"], options.enable_thinking);
  if (const auto type = body["thinking"]["type"].string()) options.enable_thinking = *type != "disabled";
  const Field kwargs = body["chat_template_kwargs"];
  for (const Field& scope : {body, kwargs}) {
    apply_switch(scope["enable_thinking"], options.enable_thinking);
    apply_switch(scope["preserve_thinking"], options.preserve_thinking);
  }
  apply_effort(kwargs["reasoning_effort"], options);
  options.add_generation_prompt = body["add_generation_prompt"].boolean().value_or(true);
  return options;
}

}  // namespace

Prompt read_chat_prompt(const Field& body, const ServedModel& model) {
  const Field continues = body["continue_final_message"];
  if (continues.boolean().value_or(false)) continues.refuse("is not supported; use /v1/completions");
  Conversation conversation;
  for (const Field& message : body["messages"].items()) conversation.messages.push_back(read_message(message));
  if (conversation.messages.empty()) body["messages"].refuse("must be an array of at least one message");
  conversation.tools = read_tools(body);
  return model.chat_template.render(conversation, read_template_options(body, model.defaults.template_options));
}

}  // namespace tandem::api
