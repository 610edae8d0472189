#pragma once

#include <cstdint>
#include <string_view>

#include "coordinator/text/conversation.hpp"
#include "coordinator/text/tokenizer.hpp"

namespace tandem {

/// A rendered conversation. `Tokenizer::encode(prompt)` gives its ids, in which control-token spellings inside messages
/// stay text.
struct Prompt : MarkedText {
  bool starts_in_reasoning = false;  ///< It ends inside an open <think> block.
};

/// Qwen's four official chat templates, byte for byte. Two histories that they refuse are rendered too, because clients
/// send them: one without a user query, and one with system messages after the first message, which stay in place.
class ChatTemplate {
 public:
  enum class Release : std::uint8_t { kQwen35Small, kQwen35, kQwen36, kQwen38 };

  explicit ChatTemplate(Release release) : release_(release) {}
  /// Recognises a model file's Jinja source. If it is none of the four, logs a warning and takes the closest.
  explicit ChatTemplate(std::string_view source);

  /// Throws Error if there are no messages, or a tool is not JSON.
  [[nodiscard]] Prompt render(const Conversation& conversation, const TemplateOptions& options = {}) const;

  [[nodiscard]] Release release() const { return release_; }
  /// Such as "Qwen3.8".
  [[nodiscard]] std::string_view name() const;
  [[nodiscard]] bool thinks_by_default() const { return release_ != Release::kQwen35Small; }
  [[nodiscard]] bool has_preserve_thinking() const { return release_ >= Release::kQwen36; }
  [[nodiscard]] bool has_reasoning_effort() const { return release_ >= Release::kQwen38; }

 private:
  Release release_;
};

}  // namespace tandem
