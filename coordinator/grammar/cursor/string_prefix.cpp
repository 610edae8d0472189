#include "coordinator/grammar/cursor/string_prefix.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace tandem::grammar {
namespace {

constexpr std::array<CharRange, 6> kEscapedInPlainText = {
    {{0, 0x1F}, {'"', '"'}, {'\'', '\''}, {'/', '/'}, {'\\', '\\'}, {0x7F, kAllChars.last}}};

CharRange overlap(CharRange a, CharRange b) { return {std::max(a.first, b.first), std::min(a.last, b.last)}; }
bool is_void(CharRange range) { return range.first > range.last; }

/// Looks for a way to finish a string that is neither excluded nor used. Since every edge leads to an accepted string,
/// each wrong turn rules one of those out.
struct Completion {
  /// Beyond this many characters, a way is taken to exist.
  static constexpr int kMaxDepth = 512;

  [[nodiscard]] bool ends(int state, int length, Digest digest) const {
    return (*rule.string.automaton)[state].label >= 0 && rule.string.length.contains(length) &&
           !std::ranges::binary_search(rule.excluded, digest) && !used.contains(digest);
  }

  [[nodiscard]] bool goes_on(int state, int length, Digest digest, CharRange chars, int depth = 0) const {
    const Automaton& automaton = *rule.string.automaton;
    const int most = rule.string.length.most;
    for (const Automaton::Edge& edge : automaton.edges_from(state, chars.first)) {
      const CharRange range = overlap(edge.chars, chars);
      if (is_void(range)) break;
      if (automaton[edge.target].distance >= most - length) continue;
      const bool has_more_than_enough = range.last - range.first >= rule.excluded.size() + used.size() ||
                                        (edge.target == state && most == kUnbounded);
      if (has_more_than_enough || depth == kMaxDepth) return true;
      for (char32_t c = range.first; c <= range.last; ++c) {
        const Digest longer = extend(digest, c);
        if (ends(edge.target, length + 1, longer) || goes_on(edge.target, length + 1, longer, kAllChars, depth + 1))
          return true;
      }
    }
    return false;
  }

  const Rule& rule;
  const DigestSet& used;
};

}  // namespace

StringPrefix::Step StringPrefix::push(char byte, bool plain) {
  const auto bits = static_cast<unsigned char>(byte);
  switch (phase_) {
    case Phase::kBetweenChars:
      is_plain_escape_ = plain && byte == '\\';
      return byte == quote_ ? Step::kClosed : begin_char(bits);
    case Phase::kUtf8:
      if ((bits & 0xC0U) != 0x80) return Step::kInvalid;
      char_ = char_ << 6U | (bits & 0x3FU);
      return --due_ > 0 ? Step::kPartOfChar : char_ >= least_ ? end_char() : Step::kInvalid;
    case Phase::kEscape:
      return push_escape(byte);
    case Phase::kHex:
      return push_hex(byte);
    case Phase::kBeforeLowSurrogate:
      phase_ = Phase::kEscape;
      return byte == '\\' ? Step::kPartOfChar : Step::kInvalid;
  }
  return Step::kInvalid;
}

StringPrefix::Step StringPrefix::begin_char(unsigned char byte) {
  char_ = byte;
  if (byte == '\\') {
    phase_ = Phase::kEscape;
    return Step::kPartOfChar;
  }
  if (byte < 0x80) return byte < ' ' ? Step::kInvalid : end_char();
  if (byte < 0xC0 || byte >= 0xF8) return Step::kInvalid;
  phase_ = Phase::kUtf8;
  due_ = byte < 0xE0 ? 1 : byte < 0xF0 ? 2 : 3;
  least_ = due_ == 1 ? 0x80 : due_ == 2 ? 0x800 : 0x10000;
  char_ &= 0x3FU >> due_;
  return Step::kPartOfChar;
}

StringPrefix::Step StringPrefix::push_escape(char byte) {
  if (byte == 'u') {
    phase_ = Phase::kHex;
    due_ = 4;
    char_ = 0;
    return Step::kPartOfChar;
  }
  const std::size_t at = std::string_view("\"\\/bfnrt").find(byte);
  if (high_surrogate_ != 0 || (at == std::string_view::npos && byte != quote_)) return Step::kInvalid;
  char_ = byte == quote_ ? byte : "\"\\/\b\f\n\r\t"[at];
  return end_char();
}

StringPrefix::Step StringPrefix::push_hex(char byte) {
  const int digit = hex_value(byte);
  if (digit < 0) return Step::kInvalid;
  char_ = char_ << 4U | digit;
  if (--due_ > 0) return Step::kPartOfChar;
  if (high_surrogate_ == 0 && kHighSurrogates.contains(char_)) {
    high_surrogate_ = char_;
    phase_ = Phase::kBeforeLowSurrogate;
    return Step::kPartOfChar;
  }
  if (!can_become([](CharRange /*range*/) { return true; })) return Step::kInvalid;
  if (high_surrogate_ != 0) char_ = join_surrogates(std::exchange(high_surrogate_, 0), char_);
  return end_char();
}

StringPrefix::Step StringPrefix::end_char() {
  phase_ = Phase::kBetweenChars;
  ++length_;
  digest_ = extend(digest_, char_);
  return Step::kChar;
}

template <typename IsWanted>
bool StringPrefix::can_become(const IsWanted& is_wanted) const {
  const auto offer = [&](CharRange range) {
    const auto offer_part = [&](CharRange part) {
      return !is_void(overlap(range, part)) && is_wanted(overlap(range, part));
    };
    return is_plain_escape_ ? std::ranges::any_of(kEscapedInPlainText, offer_part) : offer_part(kAllChars);
  };
  const auto offer_pairs = [&](CharRange high, CharRange low) {
    return !is_void(high) && !is_void(low) &&
           offer({join_surrogates(high.first, low.first), join_surrogates(high.last, low.last)});
  };
  const auto completions = [&](int bits) { return CharRange{char_ << bits, ((char_ + 1) << bits) - 1}; };
  if (phase_ == Phase::kUtf8) return offer(overlap(completions(6 * due_), {least_, kAllChars.last}));
  const CharRange unit = phase_ == Phase::kHex ? completions(4 * due_) : CharRange{0, 0xFFFF};
  if (high_surrogate_ != 0) return offer_pairs({high_surrogate_, high_surrogate_}, overlap(unit, kLowSurrogates));
  return offer(unit) || offer_pairs(overlap(unit, kHighSurrogates), kLowSurrogates);
}

bool StringPrefix::fits(const Rule& rule, int state, const DigestSet& used) const {
  return Completion{rule, used}.ends(state, length_, digest_);
}

bool StringPrefix::takes_plain_text(const Rule& rule, int state) const {
  return phase_ == Phase::kBetweenChars && rule.string.length.most - length_ > kMaxPlainChars &&
         rule.string.automaton->takes_anything(state);
}

bool StringPrefix::can_fit(const Rule& rule, int state, const DigestSet& used) const {
  const auto goes_on = [&](CharRange chars) { return Completion{rule, used}.goes_on(state, length_, digest_, chars); };
  return phase_ == Phase::kBetweenChars ? goes_on(kAllChars) || fits(rule, state, used) : can_become(goes_on);
}

}  // namespace tandem::grammar
