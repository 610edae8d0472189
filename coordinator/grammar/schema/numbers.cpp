#include "coordinator/grammar/schema/numbers.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tandem::grammar {
namespace {

constexpr Number kLargestExactScale = 1e22L;  ///< Of the powers of ten that a double holds exactly.
constexpr Number kLargestMultiple = 0x1p63L;

Factor least_common_multiple(const Factor& a, const Factor& b) {
  const Number scale = std::max(a.scale, b.scale);
  const Number first = a.units * (scale / a.scale);
  const Number second = b.units * (scale / b.scale);
  Number divisor = first;
  for (Number rest = second; rest != 0;) rest = std::fmod(std::exchange(divisor, rest), rest);
  Factor multiple{first / divisor * second, scale};
  while (multiple.scale > 1 && std::fmod(multiple.units, 10) == 0)
    multiple = {multiple.units / 10, multiple.scale / 10};
  return multiple;
}

}  // namespace

Factor Factor::of(Number number) {
  Factor factor{std::round(number), 1};
  while (factor.times(1) != number && factor.scale < kLargestExactScale) {
    factor = {std::round(number * factor.scale * 10), factor.scale * 10};
  }
  return factor;
}

Number Factor::times(Number count) const {
  return scale == 1 ? count * units : static_cast<double>(count * units) / static_cast<double>(scale);
}

bool Factor::divides(Number number) const {
  return scale == 1 ? std::fmod(number, units) == 0 : times(std::round(number * scale / units)) == number;
}

NumberRule::NumberRule(const Clause& clause, std::optional<std::vector<Number>> choices)
    : minimum_(clause.minimum), maximum_(clause.maximum), excluded_(clause.excluded) {
  for (const Number number : clause.multiple_of) {
    factor_ = factor_ ? least_common_multiple(*factor_, Factor::of(number)) : Factor::of(number);
  }
  for (const Number number : clause.not_multiple_of) not_factors_.push_back(Factor::of(number));
  if (factor_ && (factor_->units != 1 || factor_->scale != 1)) {  // Longer integers lose their last digits in a Number.
    minimum_ = std::max(minimum_, -kLargestMultiple);
    maximum_ = std::min(maximum_, kLargestMultiple);
  }
  if (!choices) return;
  std::erase_if(*choices, [&](Number number) { return !admits(number, {}); });
  std::ranges::sort(*choices);
  choices_ = std::move(choices);
  if (choices_->empty()) return;
  minimum_ = choices_->front();
  maximum_ = choices_->back();
  if (std::ranges::all_of(*choices_, [](Number number) { return Factor().divides(number); })) factor_ = Factor();
}

bool NumberRule::admits(Number number, const DigestSet& used) const {
  if (number < minimum_ || number > maximum_ || (factor_ && !factor_->divides(number))) return false;
  if (choices_ && !std::ranges::binary_search(*choices_, number)) return false;
  if (std::ranges::any_of(not_factors_, [&](const Factor& factor) { return factor.divides(number); })) return false;
  const Digest digest = digest_of_number(number);
  return !std::ranges::binary_search(excluded_, digest) && !used.contains(digest);
}

/// It looks for an example, among as many candidates as could be ruled out one by one.
bool NumberRule::admits_between(Number near, Number far, const DigestSet& used) const {
  const Number low = std::max(std::min(near, far), minimum_);
  const Number high = std::min(std::max(near, far), maximum_);
  if (low > high) return false;
  const auto fits = [&](Number number) {
    return number >= low && number <= high && (number != far || near == far) && admits(number, used);
  };
  if (choices_) {
    return std::any_of(std::ranges::lower_bound(*choices_, low), std::ranges::upper_bound(*choices_, high), fits);
  }
  if (fits(low) || fits(high)) return true;
  // Counting starts near zero, where consecutive numbers still differ.
  const Number start = std::clamp<Number>(0, low, high);
  constexpr Number kOddShare = 0.381966;
  if (!factor_)
    return fits(static_cast<double>(start + std::min<Number>(high - start, 1) * kOddShare)) ||
           fits(static_cast<double>(start - std::min<Number>(start - low, 1) * kOddShare));
  const Number middle = std::round(start * factor_->scale / factor_->units);
  const std::size_t tries = 16 * (1 + not_factors_.size()) + excluded_.size() + used.size();
  for (std::size_t step = 0; step < tries; ++step) {
    const Number above = factor_->times(middle + step);
    const Number below = factor_->times(middle - step);
    if (fits(above) || fits(below)) return true;
    if (above > high && below < low) break;
  }
  return false;
}

}  // namespace tandem::grammar
