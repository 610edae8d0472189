// Changes of case that touch only the letters A to Z, whatever the locale.
#pragma once

#include <string>
#include <string_view>

namespace tandem {

inline std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return lower;
}

inline std::string to_upper(std::string_view text) {
  std::string upper(text);
  for (char& letter : upper) letter = letter >= 'a' && letter <= 'z' ? static_cast<char>(letter - 'a' + 'A') : letter;
  return upper;
}

}  // namespace tandem
