// Division by a number that the host knows before a launch. A GPU has no instruction for it, and its stand-in takes
// over a hundred cycles, in which a kernel that has just started reads nothing.
#pragma once

#include <bit>
#include <cstdint>

#include "common/limits.hpp"
#include "kernels/views.hpp"

namespace tandem::kernels {

/// A positive int that divides by one multiplication. The result is exact for every int that is not negative.
class Divisor {
 public:
  Divisor() = default;  ///< Of value 0, which must not divide.
  explicit Divisor(int value)
      : value_(value),
        shift_(31 + static_cast<int>(std::bit_width(static_cast<unsigned>(value - 1)))),
        reciprocal_(static_cast<std::uint32_t>(ceil_div<std::uint64_t>(std::uint64_t{1} << shift_, value))) {}

  [[nodiscard]] TANDEM_HOST_DEVICE int value() const { return value_; }

  friend TANDEM_HOST_DEVICE int operator/(int dividend, const Divisor& by) {
    return static_cast<int>(std::uint64_t{static_cast<std::uint32_t>(dividend)} * by.reciprocal_ >> by.shift_);
  }
  friend TANDEM_HOST_DEVICE int operator%(int dividend, const Divisor& by) {
    return dividend - dividend / by * by.value_;
  }

 private:
  int value_ = 0;
  int shift_ = 0;
  std::uint32_t reciprocal_ = 0;  ///< 2^shift / value, rounded up.
};

}  // namespace tandem::kernels
