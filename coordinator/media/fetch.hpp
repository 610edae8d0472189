// Downloads what a client names, without letting the client reach into the server's own network.
#pragma once

#include <cstdint>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>

#include "coordinator/media/settings.hpp"

namespace tandem::media {

/// Whether `source` begins with http:// or https://.
bool is_web_url(std::string_view source);

/// Takes 4 or 16 bytes. False for loopback, private, link-local, multicast and reserved addresses, also where IPv6
/// wraps them.
bool is_public_address(std::span<const std::uint8_t> address);

/// The body at `url`. Throws Error if the rules forbid it, the transfer fails or a stop is requested.
std::string fetch(std::string url, const FetchRules& rules, const std::stop_token& cancelled = {});

}  // namespace tandem::media
