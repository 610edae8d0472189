#include "common/half.hpp"

#include <doctest/doctest.h>

#include <cmath>
#include <limits>

namespace tandem {
namespace {

constexpr int kInfinityBits = 0x7C00;

Half from_bits(int bits) { return {static_cast<std::uint16_t>(bits)}; }

/// The magnitude by the standard's formula, which gives 65536 for the bits of infinity.
float by_formula(int bits) {
  const int exponent = bits >> 10;
  const auto mantissa = static_cast<float>(bits & 1023);
  return exponent == 0 ? std::ldexp(mantissa, -24) : std::ldexp(1024 + mantissa, exponent - 25);
}

TEST_CASE("every finite half converts exactly, both ways") {
  for (int bits = 0; bits < kInfinityBits; ++bits) {
    REQUIRE(to_float(from_bits(bits)) == by_formula(bits));
    REQUIRE(to_float(from_bits(bits | 0x8000)) == -by_formula(bits));
    REQUIRE(to_half(by_formula(bits)).bits == bits);
    REQUIRE(to_half(-by_formula(bits)).bits == (bits | 0x8000));
  }
}

TEST_CASE("floats round to the nearest half, and ties to the even one") {
  for (int bits = 0; bits < kInfinityBits; ++bits) {
    const float tie = (by_formula(bits) + by_formula(bits + 1)) / 2;
    REQUIRE(to_half(tie).bits == bits + bits % 2);
    REQUIRE(to_half(std::nextafter(tie, 0.0F)).bits == bits);
    REQUIRE(to_half(std::nextafter(tie, 1e9F)).bits == bits + 1);
  }
}

TEST_CASE("halves keep overflow, infinity and NaN") {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  CHECK(to_float(to_half(1e9F)) == kInfinity);
  CHECK(to_float(to_half(-kInfinity)) == -kInfinity);
  CHECK(std::isnan(to_float(to_half(std::numeric_limits<float>::quiet_NaN()))));
}

}  // namespace
}  // namespace tandem
