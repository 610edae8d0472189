// Runs another program on a file that is held in memory.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/os/process.hpp"
#include "coordinator/media/deadline.hpp"

namespace tandem::media {

struct Tool {
  std::string program;  ///< Is looked for on the PATH at each run, so installing it takes no restart.
  /// Takes the path under which the program can open the file.
  std::function<std::vector<std::string>(const std::string& input)> arguments;
  std::string if_missing;  ///< The whole error.
  std::string if_failed;   ///< The error, with {} for the program's own complaint.
};

/// The program ends with this object. Every function throws Error once `deadline` has passed, or if the program fails.
class ToolRun {
 public:
  ToolRun(const Tool& tool, std::string_view file, const Deadline& deadline);

  /// From its output, without the line's end. Nothing once the program has ended.
  std::optional<std::string> read_line();
  /// Throws Error if the output ends first.
  void read(std::span<std::uint8_t> bytes);
  /// Throws Error if there is more than `max_bytes`.
  std::string read_rest(std::size_t max_bytes);

 private:
  /// Returns false at the end of the output.
  bool refill();

  std::string if_failed_;
  OpenFile input_;
  OpenFile errors_;
  std::optional<Process> process_;
  Deadline deadline_;
  std::vector<char> buffer_;
  std::string_view unread_;
};

}  // namespace tandem::media
