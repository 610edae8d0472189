#include "coordinator/grammar/cursor/number_prefix.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>

namespace tandem::grammar {
namespace {

constexpr std::size_t kMaxDigits = 400;  ///< Enough for any double without an exponent.
constexpr int kMaxExponentDigits = 3;
constexpr Number kSmallestNumber = std::numeric_limits<double>::denorm_min();

std::string plus_one(std::string digits) {
  auto digit = digits.rbegin();
  for (; digit != digits.rend() && *digit == '9'; ++digit) *digit = '0';
  if (digit == digits.rend()) return "1" + digits;
  ++*digit;
  return digits;
}

int order_of_magnitude(Number magnitude) { return static_cast<int>(std::floor(std::log10(magnitude))); }

}  // namespace

bool NumberPrefix::push(char byte) {
  if (byte >= '0' && byte <= '9') return push_digit(byte);
  if (byte == '-' && phase_ == Phase::kEmpty) {
    is_negative_ = true;
    phase_ = Phase::kSign;
  } else if (byte == '.' && phase_ == Phase::kInteger) {
    phase_ = Phase::kPoint;
  } else if ((byte == 'e' || byte == 'E') && !plain_ && (phase_ == Phase::kInteger || phase_ == Phase::kFraction)) {
    phase_ = Phase::kMark;
  } else if ((byte == '-' || byte == '+') && phase_ == Phase::kMark) {
    has_negative_exponent_ = byte == '-';
    phase_ = Phase::kExponentSign;
  } else {
    return false;
  }
  return true;
}

bool NumberPrefix::push_digit(char digit) {
  if (phase_ >= Phase::kMark) {
    if (exponent_digits_ == kMaxExponentDigits) return false;
    ++exponent_digits_;
    exponent_ = 10 * exponent_ + (digit - '0');
    phase_ = Phase::kExponent;
    return true;
  }
  if (digits_.size() == kMaxDigits || (phase_ == Phase::kInteger && digits_ == "0")) return false;
  digits_ += digit;
  phase_ = phase_ >= Phase::kPoint ? Phase::kFraction : Phase::kInteger;
  if (phase_ == Phase::kFraction) ++fraction_digits_;
  return true;
}

bool NumberPrefix::is_whole() const {
  return phase_ == Phase::kInteger || phase_ == Phase::kFraction || phase_ == Phase::kExponent;
}

Number NumberPrefix::value() const { return scaled(digits_, has_negative_exponent_ ? -exponent_ : exponent_); }

Number NumberPrefix::scaled(const std::string& digits, int exponent) const {
  constexpr Number kIntegerLimit = 0x1p64L;
  const std::string text = (is_negative_ ? "-" : "") + digits + "e" + std::to_string(exponent - fraction_digits_);
  const double rounded = std::strtod(text.c_str(), nullptr);
  const bool is_integer = phase_ == Phase::kInteger && std::abs(rounded) <= kIntegerLimit && exponent >= 0;
  return is_integer ? std::strtold(text.c_str(), nullptr) : rounded;
}

/// Whether the exponent that is being written can become this one.
bool NumberPrefix::allows_exponent(int exponent) const {
  if (phase_ == Phase::kMark) return true;
  if (exponent != 0 && (exponent < 0) != has_negative_exponent_) return false;
  for (int start = std::abs(exponent), digits = exponent_digits_; digits <= kMaxExponentDigits; start /= 10, ++digits) {
    if (start == exponent_) return true;
  }
  return false;
}

bool NumberPrefix::can_fit(const NumberRule& rule, const DigestSet& used) const {
  if (phase_ == Phase::kSign) return rule.admits_between(-kSmallestNumber, -HUGE_VALL, used);
  if (plain_ && phase_ > Phase::kInteger && rule.is_integer()) return false;
  const std::size_t zeros = std::min(digits_.find_first_not_of('0'), digits_.size());
  const auto fits_at = [&](int exponent) {
    if (phase_ >= Phase::kMark) return allows_exponent(exponent) && rule.admits(scaled(digits_, exponent), used);
    return rule.admits_between(scaled(digits_, exponent), scaled(plus_one(digits_), exponent), used);
  };
  if (zeros == digits_.size()) return phase_ >= Phase::kMark ? rule.admits(0, used) : fits_at(0);
  if (fits_at(0)) return true;

  // More digits before the point scale the number as a positive exponent does.
  const bool may_shrink = phase_ >= Phase::kMark ||
                          (!plain_ && !rule.has_factor() && zeros == 0 && std::ssize(digits_) == fraction_digits_ + 1);
  const Number largest = is_negative_ ? -rule.minimum() : rule.maximum();
  const Number smallest = std::max(is_negative_ ? -rule.maximum() : rule.minimum(), kSmallestNumber);
  if (largest < smallest || !(may_shrink || phase_ == Phase::kInteger)) return false;
  const int order = static_cast<int>(digits_.size() - zeros) - fraction_digits_ - 1;
  const int lowest = std::max(order_of_magnitude(smallest) - order - 1, may_shrink ? -kUnbounded : 0);
  for (int exponent = order_of_magnitude(largest) - order + 1; exponent >= lowest; --exponent) {
    if (fits_at(exponent)) return true;
  }
  return false;
}

}  // namespace tandem::grammar
