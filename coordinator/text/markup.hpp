#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>

namespace tandem {

inline constexpr std::string_view kThinkOpen = "<think>";
inline constexpr std::string_view kThinkClose = "</think>";
inline constexpr std::string_view kCallOpen = "<tool_call>";
inline constexpr std::string_view kCallClose = "</tool_call>";
inline constexpr std::string_view kFunctionOpen = "<function=";
inline constexpr std::string_view kFunctionClose = "</function>";
inline constexpr std::string_view kParameterOpen = "<parameter=";
inline constexpr std::string_view kParameterClose = "</parameter>";
inline constexpr std::string_view kMarkupSpace = " \t\r\n";

/// Looks ahead in text that may still grow. A match that only more text can decide fails and sets `starved`, after
/// which the caller must discard what it found and wait. So no decision depends on where the text was cut.
class Lookahead {
 public:
  /// `starved` is shared by all copies.
  Lookahead(std::string_view text, bool& starved) : rest_(text), starved_(&starved) {}

  /// Skips `literal` if it comes next.
  bool take(std::string_view literal) {
    if (rest_.size() < literal.size() && literal.starts_with(rest_)) *starved_ = true;
    if (!rest_.starts_with(literal)) return false;
    rest_.remove_prefix(literal.size());
    return true;
  }

  /// Skips a tag such as <parameter=NAME> and returns the name, or returns nothing.
  std::string_view take_named(std::string_view opening) {
    Lookahead inside = *this;
    if (!inside.take(opening)) return {};
    const std::string_view window = inside.rest_.substr(0, kMaxName);
    const std::string_view name = window.substr(0, window.find_first_of("<>\n"));
    inside.rest_.remove_prefix(name.size());
    if (name.empty() && !inside.rest_.empty()) return {};
    if (!inside.take(">")) return {};
    *this = inside;
    return name;
  }

  Lookahead& skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(kMarkupSpace), rest_.size()));
    return *this;
  }

  [[nodiscard]] bool sees(std::string_view literal) const { return Lookahead(*this).take(literal); }
  [[nodiscard]] bool sees_named(std::string_view opening) const {
    return !Lookahead(*this).take_named(opening).empty();
  }
  [[nodiscard]] std::string_view rest() const { return rest_; }

 private:
  static constexpr std::size_t kMaxName = 256;

  std::string_view rest_;
  bool* starved_;
};

}  // namespace tandem
