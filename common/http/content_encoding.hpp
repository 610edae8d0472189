// Request bodies that arrive compressed.
#pragma once

#include <functional>
#include <string_view>

namespace tandem::http {

/// Hands the unpacked body to `take` in small pieces, which may throw to end it. `encoding` is the Content-Encoding
/// header: gzip, deflate or zstd. Throws ProtocolError for another, and for a damaged body.
void unpack_body(std::string_view encoding, std::string_view body, const std::function<void(std::string_view)>& take);

}  // namespace tandem::http
