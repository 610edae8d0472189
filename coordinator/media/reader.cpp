#include "coordinator/media/reader.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>

#include "common/error.hpp"
#include "coordinator/media/base64.hpp"
#include "coordinator/media/codecs.hpp"
#include "coordinator/media/fetch.hpp"
#include "coordinator/media/ffmpeg.hpp"
#include "coordinator/media/permit.hpp"
#include "coordinator/media/resize.hpp"
#include "coordinator/media/sizes.hpp"
#include "coordinator/media/video.hpp"

namespace tandem::media {
namespace {

std::shared_ptr<const Picture> make_picture(Size size, int frames, std::vector<std::uint8_t> rgb) {
  const std::array shape{size.width, size.height, frames};
  const std::uint64_t digest = XXH3_64bits_withSeed(rgb.data(), rgb.size(), XXH3_64bits(shape.data(), sizeof shape));
  return std::make_shared<const Picture>(Picture{size.width, size.height, frames, std::move(rgb), digest});
}

/// An odd last frame is paired with itself.
Scenes pair_up(const std::vector<Frame>& frames) {
  Scenes scenes;
  for (std::size_t index = 0; index < frames.size(); index += 2) {
    const Frame& first = frames[index];
    const Frame& second = frames[std::min(index + 1, frames.size() - 1)];
    std::vector<std::uint8_t> rgb = first.image.rgb;
    rgb.insert(rgb.end(), second.image.rgb.begin(), second.image.rgb.end());
    scenes.push_back({make_picture(first.image.size, 2, std::move(rgb)), (first.seconds + second.seconds) / 2});
  }
  return scenes;
}

std::size_t pixel_bytes(const Scenes& scenes) { return scenes.size() * scenes.front().picture->rgb.size(); }

}  // namespace

Scenes decode_scenes(Kind kind, std::string_view file, int max_tokens, const Deadline& deadline) {
  if (file.empty()) throw Error("it is empty");
  if (kind == Kind::kVideo) return pair_up(decode_video(file, max_tokens, deadline));
  Image image = has_decoder(file) ? decode_image(file) : decode_with_ffmpeg(file, deadline);
  const Size size = picture_size(image.size, max_tokens);
  return {{make_picture(size, 1, resize(std::move(image), size).rgb)}};
}

Scenes Reader::read(Kind kind, std::string_view source, const Deadline& deadline) {
  const bool remote = is_web_url(source);
  const std::string fetched = remote ? fetch(std::string(source), settings_.fetch, deadline.cancelled) : "";
  const std::string_view content = remote ? std::string_view(fetched) : inline_base64(source);
  const XXH128_hash_t hash =
      XXH3_128bits_withSeed(content.data(), content.size(), 2U * static_cast<unsigned>(kind) + (remote ? 1U : 0U));
  const Key key{hash.low64, hash.high64};
  if (std::optional<Scenes> known = decoded_.find(key)) return std::move(*known);

  const std::string unpacked = remote ? "" : decode_base64(content);
  const std::string_view file = remote ? fetched : unpacked;
  const Permit permit(kind == Kind::kPicture && has_decoder(file) ? picture_decoders_ : ffmpeg_runs_, deadline);
  Scenes scenes = decode_scenes(kind, file, settings_.max_tokens, deadline);
  decoded_.put(key, scenes, pixel_bytes(scenes));
  return scenes;
}

}  // namespace tandem::media
