#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "coordinator/grammar/cursor/json_cursor.hpp"

namespace tandem::grammar {

/// Validates a call's arguments in Qwen's markup, from the first < to the end of </function>, by turning them into
/// JSON. The reply's parser gets that same JSON, so what was validated is what the client receives.
///
/// A value is bare text. It counts as JSON or a Python literal if it fits the schema that way, and otherwise as a
/// string.
class ArgumentsCursor {
 public:
  /// The options must admit an object, and outlive the cursor.
  explicit ArgumentsCursor(const Options& root);

  /// Appends to `json`, unless it is null, what the byte makes certain. After false, the cursor is of no more use.
  bool push(char byte, std::string* json = nullptr);
  [[nodiscard]] bool is_complete() const { return phase_ == Phase::kComplete; }

  // See JsonCursor.
  [[nodiscard]] bool takes_plain_text() const;
  void steer();
  [[nodiscard]] std::size_t cost() const;

 private:
  enum class Phase : std::uint8_t { kTag, kName, kAfterName, kValue, kComplete };

  /// Counts the parameters that a value quotes, whose closing tags do not end it.
  struct QuotedMarkup {
    void push(char byte);

    int blocks = 0;           ///< Opened at the start of a line.
    int in_line = 0;          ///< Opened further on in the current line.
    std::string tag{};        ///< The beginning of one.
    bool starts_line = true;  ///< Of `tag`, or else of the next byte.
  };

  bool push_tag(char byte, std::string* json);
  bool push_name(char byte, std::string* json);
  bool push_value(char byte, std::string* json);
  bool add_to_value(std::string_view text, std::string* json);
  bool end_value(std::string_view following, std::string* json);

  Phase phase_ = Phase::kTag;
  /// The object so far. Within a value there is one for each way to read it, and a reading that fails is dropped.
  std::optional<JsonCursor> object_;
  std::optional<JsonCursor> with_string_;
  bool is_first_ = true;
  std::string held_;           ///< The beginning of a tag, or of what may end the value.
  std::string value_;          ///< The text that `json` has not had yet, since it may not be a string.
  bool is_streaming_ = false;  ///< `json` has the string's opening quote.
  QuotedMarkup quoted_;
};

}  // namespace tandem::grammar
