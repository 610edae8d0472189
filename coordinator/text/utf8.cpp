#include "coordinator/text/utf8.hpp"

#include <algorithm>

namespace tandem {
namespace {

struct Sequence {
  std::size_t wanted;  ///< The length that the first byte announces; 0 if no character begins with it.
  std::size_t found;   ///< How many bytes fit that; at least 1.
};

/// Follows the Unicode standard's table of well-formed byte sequences. `bytes` is not empty.
Sequence first_sequence(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {1, 1};
  if (lead < 0xC2 || lead > 0xF4) return {0, 1};
  Sequence sequence{.wanted = 2U + (lead >= 0xE0 ? 1U : 0U) + (lead >= 0xF0 ? 1U : 0U), .found = 1};
  int low = 0x80;
  int high = 0xBF;
  if (lead == 0xE0) low = 0xA0;   // Overlong below.
  if (lead == 0xF0) low = 0x90;   // Overlong below.
  if (lead == 0xED) high = 0x9F;  // Surrogates above.
  if (lead == 0xF4) high = 0x8F;  // Beyond U+10FFFF above.
  for (; sequence.found < std::min(sequence.wanted, bytes.size()); ++sequence.found) {
    const auto next = static_cast<unsigned char>(bytes[sequence.found]);
    if (next < low || next > high) break;
    low = 0x80;
    high = 0xBF;
  }
  return sequence;
}

}  // namespace

std::string to_valid_utf8(std::string_view bytes) {
  std::string text;
  std::size_t copied = 0;
  for (std::size_t at = 0; at < bytes.size();) {
    const auto [wanted, found] = first_sequence(bytes.substr(at));
    if (found != wanted) {
      text.append(bytes.substr(copied, at - copied)).append("\uFFFD");
      copied = at + found;
    }
    at += found;
  }
  return text.append(bytes.substr(copied));
}

std::size_t incomplete_utf8_tail(std::string_view bytes) {
  for (std::size_t length = 1; length <= 3 && length <= bytes.size(); ++length) {
    const auto [wanted, found] = first_sequence(bytes.substr(bytes.size() - length));
    if (found == length && wanted > length) return length;
  }
  return 0;
}

}  // namespace tandem
