// Numbers compare as their readers will have them: exactly if they are integers of 64 bits, and otherwise as doubles.
#pragma once

#include <optional>
#include <vector>

#include "coordinator/grammar/schema/clause.hpp"

namespace tandem::grammar {

/// A value of multipleOf as a decimal fraction, so that 0.3 is a multiple of 0.1.
struct Factor {
  static Factor of(Number number);

  [[nodiscard]] Number times(Number count) const;
  [[nodiscard]] bool divides(Number number) const;

  Number units = 1;  ///< A whole number.
  Number scale = 1;  ///< A power of ten, by which it is divided.
};

class NumberRule {
 public:
  NumberRule() = default;
  /// With `choices`, only those can fit.
  NumberRule(const Clause& clause, std::optional<std::vector<Number>> choices);

  /// `used` has further values that do not fit.
  [[nodiscard]] bool admits(Number number, const DigestSet& used) const;
  /// Whether a number fits that lies between `near`, which counts, and `far`, which does not unless they are equal.
  [[nodiscard]] bool admits_between(Number near, Number far, const DigestSet& used) const;

  [[nodiscard]] bool has_factor() const { return factor_.has_value(); }
  [[nodiscard]] bool is_integer() const { return factor_ && factor_->scale == 1; }
  [[nodiscard]] Number minimum() const { return minimum_; }
  [[nodiscard]] Number maximum() const { return maximum_; }

 private:
  Number minimum_ = -kLargestNumber;
  Number maximum_ = kLargestNumber;
  std::optional<Factor> factor_;
  std::vector<Factor> not_factors_;
  std::optional<std::vector<Number>> choices_;  ///< Ascending.
  std::vector<Digest> excluded_;                ///< Ascending.
};

}  // namespace tandem::grammar
