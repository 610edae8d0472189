#pragma once

#include <cstdint>

#include "coordinator/grammar/schema/rules.hpp"

namespace tandem::grammar {

/// Plain text has at most this many whole characters, and no control character, quote, backslash or <. Most tokens are
/// plain, and in most strings all of those may come next, which spares a mask from trying each.
inline constexpr int kMaxPlainChars = 16;

/// The beginning of a JSON string, after its opening quote. It may end within an escape or a character's bytes.
class StringPrefix {
 public:
  enum class Step : std::uint8_t { kInvalid, kPartOfChar, kChar, kClosed };

  explicit StringPrefix(char quote = '"') : quote_(quote) {}

  /// With `plain`, an escape that begins here cannot stand for a character that needs none.
  Step push(char byte, bool plain);
  [[nodiscard]] char32_t last_char() const { return char_; }
  [[nodiscard]] Digest digest() const { return digest_; }

  // `state` is where the whole characters have led the rule's automaton. `used` has strings that do not fit.
  [[nodiscard]] bool fits(const Rule& rule, int state, const DigestSet& used) const;
  [[nodiscard]] bool can_fit(const Rule& rule, int state, const DigestSet& used) const;
  [[nodiscard]] bool takes_plain_text(const Rule& rule, int state) const;

 private:
  enum class Phase : std::uint8_t { kBetweenChars, kUtf8, kEscape, kHex, kBeforeLowSurrogate };

  Step begin_char(unsigned char byte);
  Step push_escape(char byte);
  Step push_hex(char byte);
  Step end_char();
  /// Whether the character that is half written can become one that `is_wanted` takes.
  template <typename IsWanted>
  bool can_become(const IsWanted& is_wanted) const;

  char quote_;
  Phase phase_ = Phase::kBetweenChars;
  bool is_plain_escape_ = false;
  int due_ = 0;         ///< Bytes or digits that the character lacks.
  char32_t char_ = 0;   ///< As much of it as has come.
  char32_t least_ = 0;  ///< That UTF-8 of its length may encode.
  char32_t high_surrogate_ = 0;
  int length_ = 0;
  Digest digest_ = kString;
};

}  // namespace tandem::grammar
