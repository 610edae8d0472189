// Turns a client's picture or video into what the vision tower reads.
#pragma once

#include <cstdint>
#include <memory>
#include <semaphore>
#include <string_view>
#include <utility>
#include <vector>

#include "common/lru_cache.hpp"
#include "common/picture.hpp"
#include "coordinator/media/deadline.hpp"

namespace tandem::media {

enum class Kind : std::uint8_t { kPicture, kVideo };

/// A still picture, or two frames of a video.
struct Scene {
  std::shared_ptr<const Picture> picture;
  double seconds = 0;  ///< Midway between the frames.
};

using Scenes = std::vector<Scene>;

/// Throws Error, whose text calls the file "it".
Scenes decode_scenes(Kind kind, std::string_view file, int max_tokens, const Deadline& deadline);

/// Remembers the latest results, as clients send their whole history with each turn. Threads may share one.
class Reader {
 public:
  explicit Reader(Settings settings) : settings_(std::move(settings)) {}

  /// `source` is a data URL, bare base64 or a web URL. What a web URL holds may change, so it is fetched each time.
  /// Throws as `decode_scenes` does.
  Scenes read(Kind kind, std::string_view source, const Deadline& deadline);

 private:
  using Key = std::pair<std::uint64_t, std::uint64_t>;

  Settings settings_;
  LruCache<Key, Scenes> decoded_{settings_.cache_bytes};
  // A decoder may take hundreds of MiB, so only so many run at once. The usual pictures never wait for FFmpeg.
  std::counting_semaphore<> picture_decoders_{4};
  std::counting_semaphore<> ffmpeg_runs_{8};
};

}  // namespace tandem::media
