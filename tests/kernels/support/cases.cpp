#include "tests/kernels/support/cases.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <exception>
#include <iostream>

namespace tandem::kernels::test {
namespace {

constexpr int kDetailedCases = 4;
constexpr int kNamedCases = 12;
constexpr std::size_t kProblemsPerCase = 2;

std::vector<std::string> problems;  ///< Of the running case.

bool is_verbose() { return std::getenv("TANDEM_TEST_VERBOSE") != nullptr; }

std::string hexadecimal(std::span<const std::byte> bytes) {
  std::string digits;
  for (const std::byte byte : bytes) digits = text(std::hex, int(byte) / 16, int(byte) % 16, digits);
  return "0x" + digits;
}

}  // namespace

Cases::~Cases() {
  const std::string summary = text(failed_, " of ", count_, " cases failed", log_);
  CHECK_MESSAGE(failed_ == 0, summary);
  std::cout.flush();
}

void Cases::run(const std::string& parameters, const std::function<void()>& body) {
  INFO(parameters);  // For a crash.
  if (is_verbose()) std::cout << parameters << std::endl;
  problems.clear();
  try {
    body();
  } catch (const std::exception& error) {
    report(text("threw: ", error.what()));
  }
  ++count_;
  if (problems.empty() || ++failed_ > kNamedCases) return;
  log_ += text("\n  ", parameters);
  if (failed_ > kDetailedCases) return;
  for (std::size_t i = 0; i < std::min(problems.size(), kProblemsPerCase); ++i) log_ += text("\n    ", problems[i]);
  if (problems.size() > kProblemsPerCase) log_ += text(" (and ", problems.size() - kProblemsPerCase, " more)");
}

void report(const std::string& problem) { problems.push_back(problem); }

void Comparison::add(int row, int column, double actual, double expected, double scale) {
  const double error = actual == expected ? 0 : std::abs(actual - expected) / scale;
  ++count_;
  squares_ += error * error;
  worst_ = std::max(worst_, error);
  if (error <= tolerance_.worst) return;
  if (bad_++ == 0) first_bad_ = text("[", row, ", ", column, "] is ", actual, ", not ", expected);
  last_bad_row_ = row;
  last_bad_column_ = column;
}

Comparison::~Comparison() {
  if (count_ == 0) return;
  const double l2 = std::sqrt(squares_ / count_);
  const std::string errors = text(what_, ": L2 ", float(l2), " (limit ", tolerance_.l2, "), worst ", float(worst_),
                                  " (limit ", tolerance_.worst, ")");
  if (is_verbose()) std::cout << "  " << errors << '\n';
  if (bad_ > 0) {
    report(text(errors, "; ", bad_, " of ", count_, " bad, the first ", first_bad_, ", the last at [", last_bad_row_,
                ", ", last_bad_column_, "]"));
  } else if (l2 > tolerance_.l2) {
    report(errors);
  }
}

bool expect_same_bytes(const std::string& what, std::span<const std::byte> actual, std::span<const std::byte> expected,
                       std::size_t element_bytes) {
  const auto [left, right] = std::ranges::mismatch(actual, expected);
  if (left == actual.end() && right == expected.end()) return true;
  if (left == actual.end() || right == expected.end()) {
    report(text(what, ": ", actual.size(), " bytes, not ", expected.size()));
    return false;
  }
  const std::size_t index = (left - actual.begin()) / element_bytes;
  report(text(what, ": element ", index, " has the bits ",
              hexadecimal(actual.subspan(index * element_bytes, element_bytes)), ", not ",
              hexadecimal(expected.subspan(index * element_bytes, element_bytes))));
  return false;
}

}  // namespace tandem::kernels::test
