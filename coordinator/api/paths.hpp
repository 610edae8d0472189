#pragma once

#include <string>
#include <string_view>

namespace tandem::api {

/// The path that a client meant, if its base URL lacks /v1, has it twice or has stray slashes.
std::string mend_path(std::string_view path);

}  // namespace tandem::api
