#include "coordinator/media/image.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/error.hpp"

namespace tandem::media {
namespace {

constexpr int kMaxAspect = 200;

}  // namespace

Size checked_size(std::int64_t width, std::int64_t height) {
  const auto refuse = [&](const std::string& problem) {
    throw Error(fmt::format("it has {} x {} pixels{}", width, height, problem));
  };
  if (width < 1 || height < 1) refuse("");
  if (width > kMaxSourcePixels / height) refuse(fmt::format(", and the limit is {}; scale it down", kMaxSourcePixels));
  if (std::max(width, height) > kMaxAspect * std::min(width, height)) {
    refuse(fmt::format(", and one side may be at most {} times the other; crop or pad it", kMaxAspect));
  }
  return {static_cast<int>(width), static_cast<int>(height)};
}

Image flatten(Size size, std::span<const std::uint8_t> rgba) {
  Image image{size, std::vector<std::uint8_t>(size.pixels() * kChannels)};
  std::uint8_t* out = image.rgb.data();
  for (std::size_t at = 0; at < rgba.size(); at += 4, out += kChannels) {
    const unsigned alpha = rgba[at + 3];
    for (int channel = 0; channel < kChannels; ++channel) {
      const unsigned value = rgba[at + channel];
      out[channel] = alpha == 255 ? value : 255 - (((255 - value) * alpha + 127) / 255);
    }
  }
  return image;
}

Image turn_upright(Image image, int orientation) {
  if (orientation < 2 || orientation > 8) return image;
  const auto [width, height] = image.size;
  const bool transposed = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;

  Image turned{transposed ? Size{height, width} : image.size, std::vector<std::uint8_t>(image.rgb.size())};
  std::uint8_t* out = turned.rgb.data();
  for (int y = 0; y < turned.size.height; ++y) {
    for (int x = 0; x < turned.size.width; ++x, out += kChannels) {
      const int across = transposed ? y : x;
      const int down = transposed ? x : y;
      const std::size_t row = from_bottom ? height - 1 - down : down;
      const std::size_t column = from_right ? width - 1 - across : across;
      std::copy_n(&image.rgb[(row * width + column) * kChannels], kChannels, out);
    }
  }
  return turned;
}

}  // namespace tandem::media
