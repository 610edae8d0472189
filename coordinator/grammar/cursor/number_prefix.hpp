#pragma once

#include <cstdint>
#include <string>

#include "coordinator/grammar/schema/numbers.hpp"

namespace tandem::grammar {

/// The beginning of a JSON number.
class NumberPrefix {
 public:
  /// A `plain` number has no exponent, and no fraction if it must be an integer.
  explicit NumberPrefix(bool plain = false) : plain_(plain) {}

  /// Returns false, and stays as it is, if `byte` cannot be the number's next.
  bool push(char byte);
  [[nodiscard]] bool is_whole() const;
  [[nodiscard]] Number value() const;

  /// It counts on an exponent only after a single digit before the point, and never for a multiple of something.
  /// Otherwise any digits would do for any bounds.
  [[nodiscard]] bool can_fit(const NumberRule& rule, const DigestSet& used) const;

 private:
  enum class Phase : std::uint8_t { kEmpty, kSign, kInteger, kPoint, kFraction, kMark, kExponentSign, kExponent };

  bool push_digit(char digit);
  [[nodiscard]] bool allows_exponent(int exponent) const;
  /// `digits` with the sign, the point and this exponent.
  [[nodiscard]] Number scaled(const std::string& digits, int exponent) const;

  bool plain_;
  Phase phase_ = Phase::kEmpty;
  bool is_negative_ = false;
  std::string digits_;  ///< Those before the point and after it.
  int fraction_digits_ = 0;
  bool has_negative_exponent_ = false;
  int exponent_ = 0;
  int exponent_digits_ = 0;
};

}  // namespace tandem::grammar
