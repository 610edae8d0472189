// Agents show the model a file with a number before each line, and the model quotes it without. The numbers also change
// how a line's indentation is cut into tokens, so lookup needs such a listing as plain text, encoded again.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/lru_cache.hpp"
#include "coordinator/engine/vocabulary.hpp"

namespace tandem::engine {

/// Finds the runs of consecutively numbered lines in a text that comes in pieces.
class ListingReader {
 public:
  /// Returns the listings that have ended, without their numbers. One ends with the first line that is not its own.
  std::string read(std::string_view piece);

 private:
  void read_line(std::string_view line, std::string& ended);
  void end_listing(std::string& ended);

  std::string line_;
  std::string listing_;
  int numbered_lines_ = 0;
  std::int64_t next_number_ = 0;
  bool may_be_padded_ = false;  ///< Whether a space after the separator may belong to the separator.
};

/// An agent sends its listings again with every turn, so their tokens are remembered.
class ListingEncoder {
 public:
  /// The vocabulary must outlive the encoder.
  explicit ListingEncoder(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {}

  /// Passes a token's text to `reader`, and returns the tokens of the listings that this ends.
  std::vector<int> read(ListingReader& reader, int token);

 private:
  static constexpr std::size_t kRememberedBytes = std::size_t{8} << 20U;
  static constexpr std::size_t kRememberedListings = 16384;

  const Vocabulary& vocabulary_;
  /// By the text's hash. A collision can only cost drafts.
  LruCache<std::size_t, std::vector<int>> remembered_{kRememberedBytes, kRememberedListings};
};

}  // namespace tandem::engine
