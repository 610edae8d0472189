// Runs FFmpeg's programs on a file that is held in memory.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/os/process.hpp"
#include "coordinator/media/deadline.hpp"

namespace tandem::media {

/// One run of `ffmpeg` or `ffprobe` from the PATH, which may read `file` and nothing else. It ends with this object.
/// Every function throws Error once `deadline` has passed.
class FfmpegRun {
 public:
  /// `before` and `after` are the arguments on either side of the input. Throws Error if the program is not installed.
  FfmpegRun(const std::string& program, std::string_view file, std::vector<std::string> before,
            const std::vector<std::string>& after, const Deadline& deadline);

  /// From its output, without the line's end. Nothing once the program has ended well; throws Error if it has failed.
  std::optional<std::string> read_line();
  /// Throws Error if the output ends first.
  void read(std::span<std::uint8_t> bytes);

 private:
  /// Returns false at the end of the output.
  bool refill();

  OpenFile input_;
  OpenFile errors_;
  std::optional<Process> process_;
  Deadline deadline_;
  std::vector<char> buffer_;
  std::string_view unread_;
};

}  // namespace tandem::media
