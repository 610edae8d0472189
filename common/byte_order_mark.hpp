#pragma once

#include <string_view>

namespace tandem {

/// Windows programs put one before UTF-8 text.
constexpr std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

}  // namespace tandem
