#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tandem {

/// Turns the bytes of generated tokens into text that may be sent, and ends it before the first stop string.
/// It releases only whole UTF-8 characters, with U+FFFD for invalid bytes, and holds back what may begin a stop string.
/// The text does not depend on how the bytes are cut into pieces.
class StopMatcher {
 public:
  /// Empty stop strings are ignored. The search begins with the answer: after any reasoning and the newlines behind it.
  explicit StopMatcher(const std::vector<std::string>& stops = {}, bool starts_in_reasoning = false);

  /// Takes the next token's bytes and returns the text that is now certain. After a stop it returns nothing.
  std::string push(std::string_view bytes);
  /// Returns what was held back, when the output ends for another reason than a stop string.
  std::string finish();

  [[nodiscard]] bool in_reasoning() const { return place_ == Place::kReasoning; }
  [[nodiscard]] bool stopped() const { return !matched_.empty(); }
  /// The stop string that was completed first, the longest if several ended at once; empty until then.
  [[nodiscard]] const std::string& matched() const { return matched_; }

 private:
  /// A Knuth-Morris-Pratt search, so that a byte costs the same however long the stop string is.
  struct Search {
    explicit Search(std::string stop);
    void advance(char byte);

    std::string text;
    std::vector<std::size_t> fallback;  ///< Where `progress` i + 1 resumes after a mismatch.
    std::size_t progress = 0;           ///< The output ends with this many bytes of `text`.
  };

  enum class Place : std::uint8_t { kReasoning, kBeforeAnswer, kAnswer };

  std::string scan(std::string_view text);
  /// Moves on by one byte, and returns whether that is part of the answer.
  bool reaches_answer(char byte);

  Place place_;
  Search reasoning_end_;
  std::vector<Search> searches_;
  std::string partial_character_;
  std::string held_;
  std::string matched_;
};

}  // namespace tandem
