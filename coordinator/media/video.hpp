#pragma once

#include <string_view>
#include <vector>

#include "coordinator/media/deadline.hpp"
#include "coordinator/media/image.hpp"

namespace tandem::media {

struct Frame {
  Image image;
  double seconds = 0;
};

/// The frames that the reference samples, upright and at the size that it gives them. There is at least one.
/// Throws Error if FFmpeg is absent, fails or outlasts `deadline`, or if the video has too many frames or pixels.
std::vector<Frame> decode_video(std::string_view file, int max_tokens, const Deadline& deadline);

}  // namespace tandem::media
