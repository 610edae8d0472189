#include "coordinator/text/chat_template.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <span>
#include <string>
#include <utility>

#include "common/error.hpp"
#include "coordinator/text/python_text.hpp"

namespace tandem {
namespace {

// The wording is Qwen's, from the templates that come with the models (Apache-2.0).
constexpr std::string_view kXhighEffort =
    "Reasoning effort is set to xhigh. Please think carefully through the task, validate key assumptions, consider "
    "plausible alternatives, and prioritize correctness, consistency, and clarity in the final answer.";
constexpr std::string_view kLowEffort =
    "Reasoning effort is set to low. Keep your thinking brief and focused, moving directly to the conclusion without "
    "unnecessary elaboration.";
constexpr std::string_view kBeforeTools = "# Tools\n\nYou have access to the following functions:\n\n";
constexpr std::string_view kAfterTools =
    "\n\nIf you choose to call a function ONLY reply in the following format with NO suffix:\n\n"
    "<tool_call>\n<function=example_function_name>\n<parameter=example_parameter_1>\nvalue_1\n</parameter>\n"
    "<parameter=example_parameter_2>\nThis is the value for the second parameter\nthat can span\nmultiple lines\n"
    "</parameter>\n</function>\n</tool_call>\n\n<IMPORTANT>\nReminder:\n"
    "- Function calls MUST follow the specified format: an inner <function=...></function> block must be nested "
    "within <tool_call></tool_call> XML tags\n"
    "- Required parameters MUST be specified\n"
    "- You may provide optional reasoning for your function call in natural language BEFORE the function call, but "
    "NOT after\n"
    "- If there is no function call available, answer the question like normal with your current knowledge and do "
    "not tell the user about function calls\n</IMPORTANT>";

constexpr std::string_view kBeforeMoreTools = "You also have access to the following functions:\n\n";
constexpr std::string_view kEndOfTurn = "<|im_end|>\n";

/// Some clients send tool results as a user message in this form, and the templates take it for one.
bool is_wrapped_tool_result(const Content& content) {
  const std::string text = content.text();
  return python::lstrip(text).starts_with("<tool_response>") && python::rstrip(text).ends_with("</tool_response>");
}

/// The index of the last message that `matches`, or -1.
std::ptrdiff_t last_index(std::span<const Message> messages, const auto& matches) {
  return std::distance(std::find_if(messages.rbegin(), messages.rend(), matches), messages.rend()) - 1;
}

/// The reasoning after this message is always kept. It is the last one that a user really wrote, if there is one.
std::ptrdiff_t last_query(std::span<const Message> messages, TemplateStyle::Publisher publisher) {
  const std::ptrdiff_t query = last_index(messages, [](const Message& message) {
    return message.role == Role::kUser && !is_wrapped_tool_result(message.content);
  });
  if (query >= 0 || publisher == TemplateStyle::Publisher::kQwen) return query;
  if (publisher == TemplateStyle::Publisher::kUnsloth) return std::ssize(messages) - 1;
  return last_index(messages, [](const Message& message) { return message.role == Role::kTool; });
}

/// Python's `text.split(separator)[-1]`.
std::string_view after_last(std::string_view text, std::string_view separator) {
  const std::size_t at = text.rfind(separator);
  return at == std::string_view::npos ? text : text.substr(at + separator.size());
}

/// The template's own text may hold any added token. The operator's and the model's text (system, tool definitions,
/// assistant) may hold tags such as <think>, and text from outside (user, tool results) holds none.
class Renderer {
 public:
  Renderer(const TemplateStyle& style, const Conversation& conversation, const TemplateOptions& options)
      : style_(style),
        messages_(conversation.messages),
        tools_(conversation.tools),
        options_(options),
        thinking_(options.enable_thinking.value_or(style.thinks_by_default)),
        last_query_(last_query(messages_, style.publisher)) {}

  Prompt render() && {
    const std::ptrdiff_t leading = leading_system_messages();
    write_first_turn(messages_.first(leading));
    for (std::ptrdiff_t index = leading; index < std::ssize(messages_); ++index) write_message(index);
    if (options_.add_generation_prompt) {
      open_turn("assistant");
      prompt_.append(thinking_ ? "<think>\n" : "<think>\n\n</think>\n\n");
      prompt_.starts_in_reasoning = thinking_;
    }
    return std::move(prompt_);
  }

 private:
  using Release = TemplateStyle::Release;
  using Publisher = TemplateStyle::Publisher;

  [[nodiscard]] bool since(Release release) const { return style_.release >= release; }
  [[nodiscard]] bool by(Publisher publisher) const { return style_.publisher == publisher; }

  /// How many go into the first turn. Unsloth's templates join two of them, and since Qwen3.8 any number.
  [[nodiscard]] std::ptrdiff_t leading_system_messages() const {
    const auto is_system = [](const Message& message) { return message.role == Role::kSystem; };
    const std::ptrdiff_t count = std::ranges::find_if_not(messages_, is_system) - messages_.begin();
    if (!by(Publisher::kUnsloth)) return std::min<std::ptrdiff_t>(count, 1);
    return since(Release::kQwen38) ? count : std::min<std::ptrdiff_t>(count, 2);
  }

  [[nodiscard]] std::string_view effort_instruction() const {
    if (!style_.has_reasoning_effort() || !thinking_) return {};
    const ReasoningEffort effort = style_.effort(options_.reasoning_effort);
    if (effort == ReasoningEffort::kMedium) return {};
    return effort == ReasoningEffort::kLow ? kLowEffort : kXhighEffort;
  }

  [[nodiscard]] bool preserves_thinking() const {
    return style_.has_preserve_thinking() && options_.preserve_thinking.value_or(style_.preserves_thinking_by_default);
  }

  /// Only the first one explains how to call.
  std::string tools_section(std::span<const std::string> tools) {
    if (tools.empty()) return {};
    std::string list;
    for (const std::string& tool : tools) {
      const std::optional<std::string> line = python::reformat_json(tool);
      if (!line) throw Error("a tool's definition is not valid JSON");
      list.append(*line).append("\n");
    }
    const bool first = !std::exchange(explained_calls_, true);
    return fmt::format("{}<tools>\n{}</tools>{}", first ? kBeforeTools : kBeforeMoreTools, list,
                       first ? kAfterTools : "");
  }

  void write_content(const Content& content, AddedTokens allowed, std::span<const std::string> tools) {
    prompt_.append_content(content, allowed);
    if (!tools.empty()) prompt_.append((content.empty() ? "" : "\n\n") + tools_section(tools), AddedTokens::kTags);
  }

  void open_turn(std::string_view role) {
    prompt_.append("<|im_start|>");
    prompt_.append(role);
    prompt_.append("\n");
  }

  void write_turn(std::string_view role, const Content& content, AddedTokens allowed,
                  std::span<const std::string> tools = {}) {
    open_turn(role);
    write_content(content, allowed, tools);
    prompt_.append(kEndOfTurn);
  }

  void write_first_turn(std::span<const Message> leading) {
    Content system;
    std::vector<std::string> tools(tools_.begin(), tools_.end());
    for (const Message& message : leading) {
      tools.insert(tools.end(), message.tools.begin(), message.tools.end());
      const Content content = message.content.stripped();
      const bool joins = since(Release::kQwen38) ? !system.empty() && !content.empty() : &message != leading.data();
      system.append(joins ? "\n" : "").append(content);
    }
    Content text = std::string(effort_instruction());
    text.append(tools_section(tools), "\n\n");
    text.append(text.empty() || system.empty() ? "" : "\n\n").append(system);
    const bool keeps_empty_turn = !leading.empty() && !since(Release::kQwen38) && !by(Publisher::kUnsloth);
    if (!text.empty() || keeps_empty_turn) write_turn("system", text, AddedTokens::kTags);
  }

  void write_message(std::ptrdiff_t index) {
    const Message& message = messages_[index];
    const Content content = message.content.stripped();
    switch (message.role) {
      case Role::kSystem:
        write_turn("system", content, AddedTokens::kTags, message.tools);
        break;
      case Role::kUser:
        write_turn("user", content, is_wrapped_tool_result(content) ? AddedTokens::kTags : AddedTokens::kNone,
                   message.tools);
        break;
      case Role::kAssistant:
        write_turn("assistant", assistant_turn(message, content, preserves_thinking() || index > last_query_),
                   AddedTokens::kTags);
        break;
      case Role::kTool:
        write_tool_result(index, content);
        break;
    }
  }

  /// Results that follow each other share one user turn.
  void write_tool_result(std::ptrdiff_t index, const Content& content) {
    const bool opens_turn = index > 0 ? messages_[index - 1].role != Role::kTool : by(Publisher::kNinfer);
    if (opens_turn) prompt_.append("<|im_start|>user");
    prompt_.append("\n<tool_response>\n");
    write_content(content, AddedTokens::kNone, messages_[index].tools);
    prompt_.append("\n</tool_response>");
    if (index + 1 == std::ssize(messages_) || messages_[index + 1].role != Role::kTool) prompt_.append(kEndOfTurn);
  }

  [[nodiscard]] Content assistant_turn(const Message& message, Content content, bool keeps_reasoning) const {
    std::string reasoning = message.reasoning.value_or("");
    if (!message.reasoning && !since(Release::kQwen38) && content.parts().size() == 1) {
      const std::string whole = content.text();
      if (const std::size_t end = whole.find("</think>"); end != std::string::npos) {
        reasoning = after_last(std::string_view(whole).substr(0, end), "<think>");
        std::string_view answer = after_last(whole, "</think>");
        while (answer.starts_with('\n')) answer.remove_prefix(1);
        content = std::string(answer);
      }
    }

    Content text = keeps_reasoning ? fmt::format("<think>\n{}\n</think>\n\n", python::strip(reasoning)) : "";
    std::string_view separator = content.empty() ? "" : "\n\n";
    text.append(std::move(content));
    for (const ToolCall& call : message.tool_calls) {
      text.append(fmt::format("{}<tool_call>\n<function={}>\n", std::exchange(separator, "\n"), call.name));
      for (const python::JsonMember& argument : python::json_members(call.arguments)) {
        text.append(fmt::format("<parameter={}>\n{}\n</parameter>\n", argument.key, argument_text(argument)));
      }
      text.append("</function>\n</tool_call>");
    }
    return text;
  }

  /// Qwen3.5 and Unsloth's Qwen3.6 write scalars with Python's `str`, and the others as JSON.
  [[nodiscard]] std::string_view argument_text(const python::JsonMember& argument) const {
    if (!argument.is_string && !since(by(Publisher::kUnsloth) ? Release::kQwen38 : Release::kQwen36)) {
      if (argument.value == "true") return "True";
      if (argument.value == "false") return "False";
      if (argument.value == "null") return "None";
    }
    return argument.value;
  }

  const TemplateStyle& style_;
  std::span<const Message> messages_;
  std::span<const std::string> tools_;
  const TemplateOptions& options_;
  bool thinking_;
  std::ptrdiff_t last_query_;
  bool explained_calls_ = false;
  Prompt prompt_;
};

}  // namespace

void Prompt::append_content(const Content& content, AddedTokens allowed) {
  for (const Content::Part& part : content.parts()) {
    if (const auto* piece = std::get_if<std::string>(&part)) {
      append(*piece, allowed);
    } else {
      attachments.push_back({text.size(), std::get<1>(part)});
    }
  }
}

Prompt render_prompt(const TemplateStyle& style, const Conversation& conversation, const TemplateOptions& options) {
  if (conversation.messages.empty()) throw Error("a conversation needs at least one message");
  return Renderer(style, conversation, options).render();
}

}  // namespace tandem
