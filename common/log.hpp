#pragma once

#include <chrono>
#include <string>
#include <string_view>

namespace tandem {

/// Sends spdlog's default logger to stderr, with `process` (such as "tandem" or "rank 1") on each line.
/// The environment variable TANDEM_LOG sets the level: debug, info (the default), warning, error or off.
/// Control characters in a message are written as escapes, so that a client's text can neither add a line nor steer a
/// terminal.
void set_up_logging(std::string_view process);

/// From here on a thread of its own writes the log, so a blocked stderr holds up nothing; if it falls a megabyte
/// behind, lines are dropped and counted. A normal exit flushes the log.
void log_in_background();
/// Waits up to two seconds for that thread. Call it before `_Exit`.
void flush_log();

/// From here on each line of the log is a JSON object.
void log_as_json();
[[nodiscard]] bool logs_as_json();

/// One line without its end. Bytes that are not UTF-8 become U+FFFD.
std::string json_log_line(std::chrono::system_clock::time_point time, std::string_view level, std::string_view process,
                          std::string_view message);

}  // namespace tandem
