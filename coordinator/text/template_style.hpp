// The chat templates of this model family all derive from one. A style lists the ways in which they differ.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/conversation.hpp"

namespace tandem {

struct TemplateStyle {
  enum class Release : std::uint8_t { kQwen35, kQwen36, kQwen38 };
  /// Unsloth and NInfer publish Qwen's templates with edits of their own.
  enum class Publisher : std::uint8_t { kQwen, kUnsloth, kNinfer };

  /// Such as "Qwen3.8" or "Unsloth's Qwen3.6".
  [[nodiscard]] std::string name() const;
  [[nodiscard]] bool has_preserve_thinking() const { return release >= Release::kQwen36; }
  [[nodiscard]] bool has_reasoning_effort() const { return release >= Release::kQwen38; }
  /// The effort that the prompt asks for: low, medium or xhigh.
  [[nodiscard]] ReasoningEffort effort(std::optional<ReasoningEffort> asked) const;

  bool operator==(const TemplateStyle&) const = default;

  Release release = Release::kQwen35;
  Publisher publisher = Publisher::kQwen;
  bool thinks_by_default = true;
  bool preserves_thinking_by_default = release == Release::kQwen38;
  ReasoningEffort default_effort = ReasoningEffort::kXhigh;
};

/// The values of --chat-template.
std::vector<std::string> template_names();

/// The style that has this name. With an empty name, the style of a model file's Jinja `source`: if that is not a
/// published template, the style is guessed from its text, and a warning is logged.
TemplateStyle find_template_style(std::string_view source, std::string_view name = {});

}  // namespace tandem
