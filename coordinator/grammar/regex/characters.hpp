// Code points, and sets of them.
#pragma once

#include <compare>
#include <optional>
#include <string_view>
#include <vector>

namespace tandem::grammar {

struct CharRange {
  char32_t first = 0;
  char32_t last = 0;

  [[nodiscard]] bool contains(char32_t c) const { return first <= c && c <= last; }
  auto operator<=>(const CharRange&) const = default;
};

inline constexpr CharRange kAllChars{0, 0x10FFFF};
inline constexpr CharRange kHighSurrogates{0xD800, 0xDBFF};
inline constexpr CharRange kLowSurrogates{0xDC00, 0xDFFF};

constexpr char32_t join_surrogates(char32_t high, char32_t low) {
  return 0x10000 + ((high - kHighSurrogates.first) << 10U) + (low - kLowSurrogates.first);
}

/// The value of a hexadecimal digit, or -1.
constexpr int hex_value(char32_t c) {
  if (c >= '0' && c <= '9') return static_cast<int>(c - '0');
  const char32_t lower = c | 0x20U;
  return lower >= 'a' && lower <= 'f' ? static_cast<int>(lower - 'a') + 10 : -1;
}

/// Removes the first character from `text`, which must not be empty. A byte that begins none counts as 0.
char32_t take_char(std::string_view& text);

/// Ascending ranges that do not touch.
using CharSet = std::vector<CharRange>;

CharSet merge_ranges(std::vector<CharRange> ranges);
CharSet complement(const CharSet& set);
CharSet in_both_cases(const CharSet& set);
const CharSet& word_chars();
/// One of Unicode's general categories, such as "L", "Lu" or "Letter".
std::optional<CharSet> category_chars(std::string_view name);

}  // namespace tandem::grammar
