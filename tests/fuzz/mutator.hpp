#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

namespace tandem::fuzz {

/// Damages inputs in ways that suit both binary and text formats. The same seed gives the same inputs.
class Mutator {
 public:
  Mutator(std::uint64_t seed, std::vector<std::string> words);

  /// One of `pool` with a few edits. Half of the time that is one of the first `seeds`, since the rest drift.
  std::string next(const std::vector<std::string>& pool, std::size_t seeds);

 private:
  std::size_t below(std::size_t limit) { return limit == 0 ? 0 : random_() % limit; }
  template <typename Items>
  const auto& one_of(const Items& items) {
    return items[below(items.size())];
  }

  std::size_t place(const std::string& input);
  std::string piece(const std::string& input);
  void edit(std::string& input, const std::string& other);
  void overwrite_integer(std::string& input, std::size_t at);
  void replace_decimal(std::string& input, std::size_t at);

  std::mt19937_64 random_;
  std::vector<std::string> words_;
};

}  // namespace tandem::fuzz
