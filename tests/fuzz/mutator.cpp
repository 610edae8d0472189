#include "tests/fuzz/mutator.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace tandem::fuzz {
namespace {

constexpr const char* kDigits = "0123456789";
constexpr std::array kDecimals{
    "0",          "1",          "-1",  "65536", "2147483647",          "2147483648",
    "4294967295", "4294967296", "0.5", "1e400", "9223372036854775807", "18446744073709551615",
    "null",       "[]",         "{}",  "\"\""};

}  // namespace

Mutator::Mutator(std::uint64_t seed, std::vector<std::string> words) : random_(seed), words_(std::move(words)) {}

std::string Mutator::next(const std::vector<std::string>& pool, std::size_t seeds) {
  std::string input = pool[below(below(2) == 0 ? seeds : pool.size())];
  do edit(input, one_of(pool));
  while (below(2) == 0);
  return input;
}

/// Half of the places are near the start, where a file has its header.
std::size_t Mutator::place(const std::string& input) {
  const std::size_t limit = below(2) == 0 ? input.size() : std::min(input.size(), std::size_t{32} << below(9));
  return below(limit + 1);
}

std::string Mutator::piece(const std::string& input) {
  const std::size_t at = place(input);
  return input.substr(at, 1 + below(std::size_t{2} << below(7)));
}

void Mutator::edit(std::string& input, const std::string& other) {
  const std::size_t at = place(input);
  switch (below(12)) {
    case 0:
    case 1:
      if (at < input.size()) input[at] = static_cast<char>(input[at] ^ (1 << below(8)));
      break;
    case 2:
      input.replace(at, 1, 1, static_cast<char>(below(256)));
      break;
    case 3:
    case 4:
      overwrite_integer(input, at);
      break;
    case 5:
      replace_decimal(input, at);
      break;
    case 6:
      input.erase(at, 1 + below(std::size_t{2} << below(6)));
      break;
    case 7:
      input.insert(at, piece(other));
      break;
    case 8:
      input.resize(at);
      break;
    case 9:
      input = input.substr(0, at) + other.substr(place(other));
      break;
    case 10: {  // Deep nesting and long runs.
      const std::string unit = input.substr(at, 1 + below(4));
      std::string run;
      for (std::size_t count = std::size_t{1} << below(13); count > 0; --count) run += unit;
      input.insert(at, run);
      break;
    }
    default:
      input.insert(at, words_.empty() ? piece(input) : one_of(words_));
  }
}

/// Writes a power of two or one of its neighbours, in 1 to 8 bytes of either order.
void Mutator::overwrite_integer(std::string& input, std::size_t at) {
  const std::size_t bytes = std::size_t{1} << below(4);
  std::uint64_t value = std::uint64_t{1} << below(8 * bytes);
  value += below(3) - 1;
  if (below(4) == 0) value = ~value;
  const bool big_endian = below(2) == 0;
  for (std::size_t i = 0; i < bytes && at + i < input.size(); ++i) {
    input[at + i] = static_cast<char>(value >> (8 * (big_endian ? bytes - 1 - i : i)));
  }
}

void Mutator::replace_decimal(std::string& input, std::size_t at) {
  const std::size_t start = input.find_first_of(kDigits, at);
  if (start == std::string::npos) return;
  input.replace(start, input.find_first_not_of(kDigits, start) - start, one_of(kDecimals));
}

}  // namespace tandem::fuzz
