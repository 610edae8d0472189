#include "coordinator/grammar/regex/regex.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

namespace tandem::grammar {
namespace {

class RegexParser {
 public:
  RegexParser(std::string_view pattern, Budget& budget) : pattern_(pattern), rest_(pattern), budget_(budget) {}

  Regex parse() {
    Regex regex = choice();
    if (!rest_.empty()) refuse("has a ) without a (");
    return regex;
  }

 private:
  using enum Regex::Kind;
  static constexpr int kMaxGroupDepth = 64;

  struct Flags {
    bool ignore_case = false;
    bool dot_matches_all = false;
  };

  [[noreturn]] void refuse(std::string_view problem) const {
    throw UnenforceableKeyword(fmt::format("the pattern {:.100} {}", pattern_, problem));
  }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t take_any() {
    if (rest_.empty()) refuse("ends too early");
    return take_char(rest_);
  }

  std::string_view take_until(char end) {
    const std::string_view text = rest_.substr(0, rest_.find(end));
    rest_.remove_prefix(text.size());
    take_any();
    return text;
  }

  Regex choice() {
    Regex regex{.kind = kChoice};
    do {
      Regex& sequence = regex.parts.emplace_back();
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') sequence.parts.push_back(repeat(atom()));
    } while (take("|"));
    return regex;
  }

  Regex repeat(Regex body) {
    Regex regex{.kind = kRepeat};
    if (take("+")) {
      regex.least = 1;
    } else if (take("?")) {
      regex.most = 1;
    } else if (!take("*") && !take_counts(regex)) {
      return body;
    }
    take("?");  // A lazy repeat matches the same strings.
    if (regex.least > regex.most) refuse("has counts in the wrong order");
    regex.parts.push_back(std::move(body));
    return regex;
  }

  /// Braces that hold anything but counts are ordinary characters.
  bool take_counts(Regex& regex) {
    if (!rest_.starts_with('{')) return false;
    const std::size_t end = rest_.find_first_not_of("0123456789,", 1);
    const std::string_view counts = rest_.substr(1, end - 1);
    if (end == rest_.npos || rest_[end] != '}' || counts.empty() || std::ranges::count(counts, ',') > 1) return false;
    const auto read = [&](std::string_view digits, int absent) {
      const std::errc error = std::from_chars(digits.data(), digits.data() + digits.size(), absent).ec;
      if (error == std::errc::result_out_of_range) refuse("repeats too often");
      return absent;
    };
    regex.least = read(counts.substr(0, counts.find(',')), 0);
    regex.most = read(counts.substr(counts.find(',') + 1), kUnbounded);
    rest_.remove_prefix(end + 1);
    return true;
  }

  Regex atom() {
    budget_.spend(sizeof(Regex));
    if (take("(")) return group();
    if (take("^") || take("\\A")) return {.kind = kStart};
    if (take("$") || take("\\Z") || take("\\z")) return {.kind = kEnd};
    if (take("\\b")) return {.kind = kWordBoundary};
    if (take("\\B")) return {.kind = kNoWordBoundary};
    if (Regex repeat; take("*") || take("+") || take("?") || take_counts(repeat)) {
      refuse("repeats nothing, or has a possessive repeat");
    }
    if (take("[")) return {.kind = kChars, .chars = char_class()};
    if (!take(".")) return {.kind = kChars, .chars = cased(char_or_escape())};
    const CharSet line_breaks = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
    return {.kind = kChars, .chars = complement(flags_.dot_matches_all ? CharSet() : line_breaks)};
  }

  Regex group() {
    const Flags outer = flags_;
    Regex regex;
    if (take("?=")) {
      regex.kind = kLookAhead;
    } else if (take("?!")) {
      regex.kind = kNegativeLookAhead;
    } else if (take("?<=") || take("?<!")) {
      refuse("has a look-behind, which is not supported");
    } else if (take("?<") || take("?P<")) {
      take_until('>');
    } else if (take("?")) {
      take_flags();
      if (take(")")) return regex;  // They hold for the rest of the enclosing group.
      if (!take(":")) refuse("has a kind of group, or a flag, that is not supported");
    }
    if (++depth_ > kMaxGroupDepth) refuse("nests too deeply");
    regex.parts.push_back(choice());
    if (!take(")")) refuse("has a ( without a )");
    --depth_;
    flags_ = outer;
    return regex;
  }

  void take_flags() {
    for (;;) {
      if (take("i")) {
        flags_.ignore_case = true;
      } else if (take("s")) {
        flags_.dot_matches_all = true;
      } else {
        return;
      }
    }
  }

  CharSet cased(const CharSet& chars) {
    constexpr std::size_t kCaseSteps = 1000;
    budget_.spend(flags_.ignore_case ? kCaseSteps : 0);
    return flags_.ignore_case ? in_both_cases(chars) : chars;
  }

  CharSet char_class() {
    const auto is_single = [](const CharSet& set) { return set.size() == 1 && set[0].first == set[0].last; };
    const bool negated = take("^");
    std::vector<CharRange> ranges;
    while (!take("]")) {
      CharSet item = char_or_escape();
      if (is_single(item) && !rest_.starts_with("-]") && take("-")) {
        const CharSet end = char_or_escape();
        if (is_single(end) && end[0].last < item[0].first) refuse("has a range in the wrong order");
        item.push_back(is_single(end) ? CharRange{item[0].first, end[0].last} : CharRange{'-', '-'});
        item.insert(item.end(), end.begin(), end.end());
      }
      ranges.insert(ranges.end(), item.begin(), item.end());
    }
    const CharSet chars = cased(merge_ranges(std::move(ranges)));
    return negated ? complement(chars) : chars;
  }

  CharSet char_or_escape() {
    const bool escaped = take("\\");
    char32_t c = take_any();
    if (escaped && std::u32string_view(U"dDwWsSpP").find(c) != std::u32string_view::npos) {
      const CharSet chars = named_class(c | 0x20U);
      budget_.spend(chars.size() * sizeof(CharRange));
      return c >= 'a' ? chars : complement(chars);
    }
    if (escaped) c = escaped_char(c);
    return {{c, c}};
  }

  CharSet named_class(char32_t letter) {
    if (letter == 'd') return {{'0', '9'}};
    if (letter == 'w') return word_chars();
    if (letter == 's') {
      return {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
              {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
    }
    const std::string_view name = take("{") ? take_until('}') : "";
    std::optional<CharSet> chars = category_chars(name);
    if (!chars) refuse(fmt::format("has \\p{{{:.40}}}, but only general categories such as L are supported", name));
    return std::move(*chars);
  }

  char32_t escaped_char(char32_t c) {
    constexpr std::u32string_view kLetters = U"tnvfrb0";
    if (const std::size_t at = kLetters.find(c); at != kLetters.npos) return U"\t\n\v\f\r\b"[at];
    if (c == 'c') return take_any() % 32;
    if (c == 'x') return take_hex(2);
    if (c == 'u') {
      const char32_t unit = take_hex(4);
      if (!kHighSurrogates.contains(unit) || !take("\\u")) return unit;
      const char32_t low = take_hex(4);
      if (!kLowSurrogates.contains(low)) refuse("has half a surrogate pair");
      return join_surrogates(unit, low);
    }
    if (c == 'k' || (c >= '1' && c <= '9')) refuse("has a back-reference, which is not supported");
    if (CharRange{'a', 'z'}.contains(c | 0x20U))
      refuse(fmt::format("has the unknown escape \\{}", static_cast<char>(c)));
    return c;
  }

  /// That many digits, or any number of them in braces.
  char32_t take_hex(std::size_t count) {
    const bool braced = take("{");
    const std::string_view digits = braced ? take_until('}') : rest_.substr(0, count);
    if (!braced) rest_.remove_prefix(digits.size());
    std::uint32_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, 16);
    const bool whole =
        error == std::errc() && end == digits.data() + digits.size() && (braced || digits.size() == count);
    if (!whole || value > kAllChars.last) refuse("has a bad hexadecimal escape");
    return value;
  }

  std::string_view pattern_;
  std::string_view rest_;
  Budget& budget_;
  Flags flags_;
  int depth_ = 0;
};

}  // namespace

Regex parse_regex(std::string_view pattern, Budget& budget) { return RegexParser(pattern, budget).parse(); }

}  // namespace tandem::grammar
