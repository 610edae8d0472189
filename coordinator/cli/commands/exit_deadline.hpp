#pragma once

#include <chrono>
#include <thread>

namespace tandem::cli {

/// Ends the process with `code` after `limit`, unless the thread that it returns is stopped before. The workers then
/// die with the process.
[[nodiscard]] std::jthread exit_after(std::chrono::seconds limit, int code);

}  // namespace tandem::cli
