// Parsing JSON in time and memory that follow its size.
#pragma once

#include <string_view>

#include "coordinator/api/json.hpp"

namespace tandem::api {

/// Like Json::parse, which copies an ordered object's members whenever it grows, and compares each new key with all the
/// others. The text must be of bounded depth. Throws Error with the cause and its place.
Json parse_json(std::string_view text);

/// Empties a value without allocating. The library's destructor allocates, and ends the process if it cannot.
void dismantle(Json& value) noexcept;

}  // namespace tandem::api
