#pragma once

#include <string>
#include <string_view>

namespace tandem {

/// Normalization Form C of valid UTF-8, as Hugging Face's `tokenizers` computes it. It takes O(n log n) however many
/// combining marks follow each other.
std::string to_nfc(std::string_view text);

}  // namespace tandem
