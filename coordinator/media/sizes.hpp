// The sizes and the frames that Qwen's processors in transformers choose.
#pragma once

#include <vector>

#include "coordinator/media/image.hpp"

namespace tandem::media {

/// Both sides are multiples of kCellPixels, and there are at most `max_tokens` cells.
Size picture_size(Size source, int max_tokens);

/// The same for each of a video's sampled frames, which also share one budget.
Size frame_size(Size source, int frames, int max_tokens);

/// Which frames are shown: about two a second, evenly spread from the first to the last.
std::vector<int> sample_frames(int total, double frames_per_second);

}  // namespace tandem::media
