// A chat, whatever protocol it arrived in.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/text/content.hpp"

namespace tandem {

enum class Role : std::uint8_t { kSystem, kUser, kAssistant, kTool };

struct ToolCall {
  std::string name;
  std::string arguments;  ///< JSON text. Anything but an object counts as no arguments.
  std::string id{};
};

struct Message {
  Role role = Role::kUser;
  Content content;
  std::optional<std::string> reasoning{};  ///< An assistant's `reasoning_content`.
  std::vector<ToolCall> tool_calls{};
  std::string call_id{};  ///< The call that a tool's message answers. The template shows no ids.
  /// Tools that arrive with it, as in Conversation. They follow its content, so the prompt before it stays cached.
  std::vector<std::string> tools{};
};

struct Conversation {
  std::vector<Message> messages;
  /// Each tool's whole definition, `{"type": "function", "function": {...}}`, as JSON text in the client's key order.
  std::vector<std::string> tools{};
};

/// Only Unsloth's template knows `high`, as another name for `xhigh`.
enum class ReasoningEffort : std::uint8_t { kLow, kMedium, kHigh, kXhigh };

/// The template's variables. One that is not set takes the template's own default.
struct TemplateOptions {
  std::optional<bool> enable_thinking{};
  std::optional<bool> preserve_thinking{};            ///< Qwen3.6 and 3.8 have it.
  std::optional<ReasoningEffort> reasoning_effort{};  ///< Qwen3.8 has it.
  bool add_generation_prompt = true;
};

}  // namespace tandem
