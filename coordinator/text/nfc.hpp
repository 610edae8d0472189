#pragma once

#include <string>
#include <string_view>

namespace tandem {

/// Unicode's Normalization Form C of valid UTF-8, in O(n log n) however many combining marks follow each other.
std::string to_nfc(std::string_view text);

}  // namespace tandem
