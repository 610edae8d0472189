#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace tandem {

/// Replaces each maximal invalid part with U+FFFD, as Python's `decode(errors="replace")` does.
std::string to_valid_utf8(std::string_view bytes);

/// How many bytes at the end begin a character that more bytes could complete: 0 to 3.
std::size_t incomplete_utf8_tail(std::string_view bytes);

}  // namespace tandem
