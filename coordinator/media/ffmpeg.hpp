// FFmpeg's programs, which may read the client's file and nothing else.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "coordinator/media/image.hpp"
#include "coordinator/media/tool_run.hpp"

namespace tandem::media {

/// `ffmpeg` or `ffprobe` for a video. `before` and `after` are the arguments on either side of the input.
Tool video_tool(const std::string& program, std::vector<std::string> before, std::vector<std::string> after);

/// Decodes a picture in a format that has no decoder here, such as BMP, TIFF, AVIF or HEIC. Throws Error.
Image decode_with_ffmpeg(std::string_view file, const Deadline& deadline);

}  // namespace tandem::media
