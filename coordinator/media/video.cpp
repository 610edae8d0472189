#include "coordinator/media/video.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <limits>
#include <utility>

#include "common/error.hpp"
#include "coordinator/media/ffmpeg.hpp"
#include "coordinator/media/resize.hpp"
#include "coordinator/media/sizes.hpp"

namespace tandem::media {
namespace {

constexpr int kMaxFrames = 108000;  ///< An hour at 30 a second. All are decoded, though few are kept.
constexpr double kUsualRate = 24;

/// What ffprobe learns from the container.
struct VideoInfo {
  /// Reads one line of its output.
  void note(const std::string& line) {
    const char* text = line.c_str();
    if (line.starts_with("flags=") && line.find('D') == std::string::npos) ++frames;  // D is for those an edit cut out.
    if (double seconds = 0; std::sscanf(text, "pts_time=%lf", &seconds) == 1) {
      first_seconds = std::min(first_seconds, seconds);
      last_seconds = std::max(last_seconds, seconds);
    }
    if (double count = 0, seconds = 0; std::sscanf(text, "avg_frame_rate=%lf/%lf", &count, &seconds) == 2) {
      stated_rate = count / seconds;
    }
    if (int major = 0, minor = 0; std::sscanf(text, "version=%d.%d", &major, &minor) == 2) {
      has_fps_mode = std::pair(major, minor) >= std::pair(5, 1);
    }
    std::sscanf(text, "width=%d", &size.width);
    std::sscanf(text, "height=%d", &size.height);
  }

  /// Frames a second. Browsers' recordings state none.
  [[nodiscard]] double rate() const {
    for (const double candidate : {stated_rate, (frames - 1) / (last_seconds - first_seconds)}) {
      if (std::isfinite(candidate) && candidate > 0) return candidate;
    }
    return kUsualRate;
  }

  Size size;
  int frames = 0;
  double stated_rate = 0;
  double first_seconds = std::numeric_limits<double>::infinity();
  double last_seconds = 0;
  bool has_fps_mode = true;  ///< The option that older releases of FFmpeg call -vsync.
};

VideoInfo probe_video(std::string_view file, const Deadline& deadline) {
  ToolRun probe(video_tool("ffprobe", {},
                           {"-select_streams", "V:0", "-of", "default=noprint_wrappers=1", "-show_entries",
                            "program_version=version:packet=pts_time,flags:stream=width,height,avg_frame_rate"}),
                file, deadline);
  VideoInfo info;
  while (const std::optional<std::string> line = probe.read_line()) {
    info.note(*line);
    if (info.frames > kMaxFrames) throw Error(fmt::format("it has more than {} frames; cut it shorter", kMaxFrames));
  }
  if (info.frames == 0) throw Error("it has no video frames");
  checked_size(info.size.width, info.size.height);
  return info;
}

/// An expression that is true for these frames. It is a binary search, since FFmpeg limits an expression's depth.
std::string selection(std::span<const int> indices) {
  if (indices.size() == 1) return fmt::format("eq(n,{})", indices[0]);
  const std::size_t middle = indices.size() / 2;
  return fmt::format("if(lt(n,{}),{},{})", indices[middle], selection(indices.first(middle)),
                     selection(indices.subspan(middle)));
}

/// PPM is "P6", the size and "255" on a line each, and then the pixels. FFmpeg has turned them upright.
std::optional<Image> read_ppm(ToolRun& ffmpeg) {
  if (!ffmpeg.read_line()) return std::nullopt;
  Size size;
  std::sscanf(ffmpeg.read_line().value_or("").c_str(), "%d %d", &size.width, &size.height);
  ffmpeg.read_line();
  Image image{checked_size(size.width, size.height)};
  image.rgb.resize(size.pixels() * kChannels);
  ffmpeg.read(image.rgb);
  return image;
}

}  // namespace

std::vector<Frame> decode_video(std::string_view file, int max_tokens, const Deadline& deadline) {
  const VideoInfo info = probe_video(file, deadline);
  const std::vector<int> indices = sample_frames(info.frames, info.rate());
  // Rebuilding the filters when the size changes would count the frames from 0 again.
  ToolRun ffmpeg(video_tool("ffmpeg", {"-nostdin", "-reinit_filter", "0"},
                            {"-map", "0:V:0", "-vf", fmt::format("select='{}'", selection(indices)),
                             info.has_fps_mode ? "-fps_mode" : "-vsync", "passthrough", "-pix_fmt", "rgb24", "-c:v",
                             "ppm", "-f", "image2pipe", "pipe:1"}),
                 file, deadline);
  std::vector<Frame> frames;
  for (const int index : indices) {
    std::optional<Image> image = read_ppm(ffmpeg);
    if (!image) break;  // A recording that was cut off may end in a packet that gives no frame.
    const Size size =
        frames.empty() ? frame_size(image->size, static_cast<int>(indices.size()), max_tokens) : frames[0].image.size;
    frames.push_back({resize(std::move(*image), size), index / info.rate()});
  }
  if (frames.empty() || frames.size() + 1 < indices.size())
    throw Error("many of its frames are damaged; encode it again");
  return frames;
}

}  // namespace tandem::media
