#include "coordinator/grammar/regex/characters.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>

namespace tandem::grammar {
namespace {

struct CategoryRun {
  CharRange chars;
  std::string_view category;
};

std::vector<CategoryRun> find_category_runs() {
  std::vector<CategoryRun> runs;
  const char* last = nullptr;
  for (char32_t c = 0; c <= kAllChars.last; ++c) {
    const char* category = utf8proc_category_string(static_cast<utf8proc_int32_t>(c));
    if (category != std::exchange(last, category)) runs.push_back({{c, c}, category});
    runs.back().chars.last = c;
  }
  return runs;
}

/// Each character that has another case, with that one.
std::vector<std::pair<char32_t, char32_t>> find_case_pairs() {
  constexpr utf8proc_int32_t kCasedEnd = 0x20000;
  std::vector<std::pair<char32_t, char32_t>> pairs;
  for (utf8proc_int32_t c = 0; c < kCasedEnd; ++c) {
    for (const utf8proc_int32_t other : {utf8proc_tolower(c), utf8proc_toupper(c)}) {
      if (other != c) pairs.emplace_back(c, other);
    }
  }
  return pairs;
}

}  // namespace

char32_t take_char(std::string_view& text) {
  utf8proc_int32_t c = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                     static_cast<utf8proc_ssize_t>(text.size()), &c);
  text.remove_prefix(std::max<utf8proc_ssize_t>(size, 1));
  return static_cast<char32_t>(std::max(c, 0));
}

CharSet merge_ranges(std::vector<CharRange> ranges) {
  std::ranges::sort(ranges);
  CharSet set;
  for (const CharRange& range : ranges) {
    if (set.empty() || range.first > set.back().last + 1) set.push_back(range);
    set.back().last = std::max(set.back().last, range.last);
  }
  return set;
}

CharSet complement(const CharSet& set) {
  CharSet others;
  char32_t next = 0;
  for (const CharRange& range : set) {
    if (range.first > next) others.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= kAllChars.last) others.push_back({next, kAllChars.last});
  return others;
}

CharSet in_both_cases(const CharSet& set) {
  static const auto pairs = find_case_pairs();
  std::vector<CharRange> ranges = set;
  for (const CharRange& range : set) {
    auto pair = std::ranges::lower_bound(pairs, std::pair{range.first, char32_t{0}});
    for (; pair != pairs.end() && pair->first <= range.last; ++pair) ranges.push_back({pair->second, pair->second});
  }
  return merge_ranges(std::move(ranges));
}

const CharSet& word_chars() {
  static const CharSet chars = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  return chars;
}

std::optional<CharSet> category_chars(std::string_view name) {
  constexpr std::array<std::array<std::string_view, 2>, 9> kLongNames = {{{"Letter", "L"},
                                                                          {"Uppercase_Letter", "Lu"},
                                                                          {"Lowercase_Letter", "Ll"},
                                                                          {"Mark", "M"},
                                                                          {"Number", "N"},
                                                                          {"Decimal_Number", "Nd"},
                                                                          {"Punctuation", "P"},
                                                                          {"Symbol", "S"},
                                                                          {"Separator", "Z"}}};
  for (const auto& [long_name, short_name] : kLongNames) {
    if (name == long_name) name = short_name;
  }
  static const std::vector<CategoryRun> runs = find_category_runs();
  std::vector<CharRange> ranges;
  for (const CategoryRun& run : runs) {
    if (!name.empty() && run.category.starts_with(name)) ranges.push_back(run.chars);
  }
  if (ranges.empty()) return std::nullopt;
  return merge_ranges(std::move(ranges));
}

}  // namespace tandem::grammar
