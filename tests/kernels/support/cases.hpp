// Checks that keep a log short: a test runs all its cases, and then reports the first few problems, once each.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <sstream>
#include <string>
#include <vector>

namespace tandem::kernels::test {

template <typename... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

/// The cases of one test, which fails on destruction if any had a problem.
/// With TANDEM_TEST_VERBOSE set, each case is printed as it starts, and so is each error measured.
class Cases {
 public:
  ~Cases();

  void run(const std::string& parameters, const std::function<void()>& body);

 private:
  int count_ = 0;
  int failed_ = 0;
  std::string log_;
};

/// Fails the running case.
void report(const std::string& problem);

/// Bounds on errors, each taken relative to its element's scale.
struct Tolerance {
  double l2;  ///< Of their root mean square.
  double worst;
};

inline constexpr Tolerance kExact{0, 0};
/// Rounding to FP16 alone errs by up to 4.9e-4.
inline constexpr Tolerance kHalfRounding{5e-4, 1e-3};

/// Compares elements with an oracle's, and reports on destruction.
class Comparison {
 public:
  Comparison(std::string what, Tolerance tolerance) : what_(std::move(what)), tolerance_(tolerance) {}
  ~Comparison();

  /// `scale` is the size that such an element has when its terms do not cancel.
  void add(int row, int column, double actual, double expected, double scale = 1);

 private:
  std::string what_;
  Tolerance tolerance_;
  int count_ = 0;
  int bad_ = 0;
  double squares_ = 0;
  double worst_ = 0;
  std::string first_bad_;
  int last_bad_row_ = 0;
  int last_bad_column_ = 0;
};

bool expect_same_bytes(const std::string& what, std::span<const std::byte> actual, std::span<const std::byte> expected,
                       std::size_t element_bytes);

template <typename T>
bool expect_same_bits(const std::string& what, std::span<const T> actual, std::span<const T> expected) {
  return expect_same_bytes(what, std::as_bytes(actual), std::as_bytes(expected), sizeof(T));
}

}  // namespace tandem::kernels::test
