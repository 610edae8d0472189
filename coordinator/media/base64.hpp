#pragma once

#include <string>
#include <string_view>

namespace tandem::media {

/// Takes the standard and the URL-safe alphabet, with or without padding and line breaks. Throws Error for the rest.
std::string decode_base64(std::string_view text);

}  // namespace tandem::media
