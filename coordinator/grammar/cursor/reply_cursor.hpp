#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "coordinator/grammar/cursor/arguments_cursor.hpp"

namespace tandem::grammar {

/// A compiled Shape.
struct Grammar {
  struct Tool {
    std::shared_ptr<const Schema> arguments{};
    bool is_bound = false;  ///< Otherwise `arguments` admits any object.
  };

  bool starts_in_reasoning = false;
  std::unique_ptr<const Schema> json{};
  std::map<std::string, Tool, std::less<>> tools{};
  bool allows_text = false;
  bool allows_other_tools = false;  ///< In text.
  bool single_call = false;
};

/// Validates a whole reply as it is written: its reasoning, and then JSON, calls, or text with calls in it.
class ReplyCursor {
 public:
  /// The grammar must outlive the cursor.
  explicit ReplyCursor(const Grammar& grammar);

  /// After it has returned false, the cursor is of no more use.
  bool push(char byte);
  [[nodiscard]] bool can_end() const;

  // See JsonCursor.
  [[nodiscard]] bool takes_plain_text() const;
  void steer();
  [[nodiscard]] std::size_t cost() const;

 private:
  enum class Phase : std::uint8_t {
    kReasoning,
    kBeforeAnswer,
    kJson,
    kText,
    kCallOpening,
    kToolName,
    kBeforeArguments,
    kArguments,
    kCallClosing,
    kAfterCall,
  };

  void enter(Phase phase);
  /// Whether the text has just completed `tag`, in which only the first byte is a <.
  bool completes(std::string_view tag, char byte);
  /// Takes the next byte of `text`, and enters `next` after its last.
  bool spell(std::string_view text, char byte, Phase next);
  bool push_text(char byte);
  bool begin_answer(char byte);
  bool push_tool_name(char byte);
  bool begin_arguments(char byte);

  const Grammar* grammar_;
  Phase phase_;
  std::string text_;  ///< What has come of the current tag, name or gap.
  const Grammar::Tool* tool_ = nullptr;
  std::optional<JsonCursor> json_;
  std::optional<ArgumentsCursor> arguments_;
  bool is_steered_ = false;
};

}  // namespace tandem::grammar
