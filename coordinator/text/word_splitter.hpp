#pragma once

#include <string_view>
#include <vector>

namespace tandem {

/// Cuts valid UTF-8 into the pieces that no token crosses, by Qwen's pattern. Every byte is in one piece.
std::vector<std::string_view> split_words(std::string_view text);

}  // namespace tandem
