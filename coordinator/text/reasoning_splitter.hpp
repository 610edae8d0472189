#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tandem {

/// Separates a reply's reasoning from its content as the text arrives, with the same result however it is cut up.
/// The first </think> ends the reasoning. The tag and the newlines around it and before the reasoning are dropped,
/// since the template writes them again when the reply comes back as history.
class ReasoningSplitter {
 public:
  /// Either may be empty. The reasoning comes first.
  struct Delta {
    std::string reasoning;
    std::string content;
  };

  /// Unless the reply starts in reasoning (see Prompt), all of it is content.
  explicit ReasoningSplitter(bool starts_in_reasoning);

  Delta push(std::string_view text);
  /// Returns what was held back, at the reply's end.
  Delta finish();

  [[nodiscard]] bool in_reasoning() const { return state_ <= State::kReasoning; }

 private:
  enum class State : std::uint8_t { kBeforeReasoning, kReasoning, kBeforeContent, kContent };

  void skip_newlines(State next);
  std::string take_reasoning();

  State state_;
  std::string held_;
};

}  // namespace tandem
