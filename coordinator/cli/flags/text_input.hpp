// Text that a person hands to the program, which must be UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace tandem::cli {

/// Throws Error, which names `origin` and the line, for another encoding.
void require_utf8(std::string_view text, const std::string& origin);

/// A whole file, or standard input for "-", without its byte-order mark. Throws Error.
std::string read_text_file(const std::string& path);

}  // namespace tandem::cli
