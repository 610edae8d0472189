// What a fuzz target defines. tandem_fuzz() links it with driver.cpp, which feeds it mutations of its seeds.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace tandem::fuzz {

struct Corpus {
  std::vector<std::string> seeds;    ///< Valid inputs, as small as they can be. Each must be accepted.
  std::vector<std::string> words{};  ///< Keywords and markers of the format, which the mutator inserts whole.
};

/// Called once, before any input.
Corpus corpus();

/// Returns if the code under test accepts the input, and throws tandem::Error if it refuses it. Any other exception
/// is a finding, as is a crash, a hang or a sanitizer's report.
void test_one_input(std::string_view input);

/// Makes a finding of a property that does not hold.
inline void require(bool holds, const char* property) {
  if (!holds) throw std::logic_error(property);
}

}  // namespace tandem::fuzz
