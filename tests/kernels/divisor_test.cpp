#include "kernels/divisor.hpp"

#include <doctest/doctest.h>

#include <limits>
#include <vector>

namespace tandem::kernels::test {
namespace {

TEST_CASE("Divisor: is exact beside the first and the last multiples that an int holds") {
  constexpr int kMost = std::numeric_limits<int>::max();
  std::vector<int> values{(1 << 30) - 1, 1 << 30, (1 << 30) + 1, kMost};
  for (int value = 1; value <= 5000; ++value) values.push_back(value);
  for (const int value : values) {
    const Divisor divisor(value);
    const int last = kMost / value * value;
    for (const int dividend : {0, value - 1, value, last - 1, last, kMost}) {
      CAPTURE(value);
      CAPTURE(dividend);
      REQUIRE(dividend / divisor == dividend / value);
      REQUIRE(dividend % divisor == dividend % value);
    }
  }
}

}  // namespace
}  // namespace tandem::kernels::test
