#pragma once

#include <string_view>

namespace tandem {

/// Sends spdlog's default logger to stderr, with `process` (such as "tandem" or "rank 1") on each line.
/// The environment variable TANDEM_LOG sets the level: debug, info (the default), warning, error or off.
void set_up_logging(std::string_view process);

}  // namespace tandem
