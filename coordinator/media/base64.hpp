#pragma once

#include <string>
#include <string_view>

namespace tandem::media {

/// The base64 in a data URL, or else bare base64 as it is. Throws Error for other URLs.
std::string_view inline_base64(std::string_view source);

/// Takes the standard and the URL-safe alphabet, with or without padding and line breaks. Throws Error for the rest.
std::string decode_base64(std::string_view text);

}  // namespace tandem::media
