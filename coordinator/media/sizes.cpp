#include "coordinator/media/sizes.hpp"

#include <algorithm>
#include <cmath>

#include "common/picture.hpp"
#include "coordinator/media/settings.hpp"

namespace tandem::media {
namespace {

constexpr double kCellArea = kCellPixels * kCellPixels;
constexpr double kLeastPicturePixels = 65536;
constexpr double kLeastVideoPixels = 4096;  ///< Of all frames together.
constexpr double kMostVideoPixels = 25165824;
constexpr double kSamplesPerSecond = 2;
constexpr double kLeastSamples = 4;
constexpr double kMostSamples = 768;

// The order of the operations below is the reference's: another could round to the neighbouring cell.

/// Ties go to the even multiple, as in Python.
int nearest_multiple(int value, int unit) { return static_cast<int>(std::nearbyint(1.0 * value / unit)) * unit; }

Size shrunk(Size source, int frames, double most_pixels) {
  const double ratio = std::sqrt(static_cast<double>(source.pixels() * frames) / most_pixels);
  const auto side = [&](int pixels) { return std::max(1, static_cast<int>(pixels / ratio / kCellPixels)); };
  return {side(source.width) * kCellPixels, side(source.height) * kCellPixels};
}

Size grown(Size source, int frames, double least_pixels) {
  const double ratio = std::sqrt(least_pixels / static_cast<double>(source.pixels() * frames));
  const auto side = [&](int pixels) { return static_cast<int>(std::ceil(pixels * ratio / kCellPixels)); };
  return {side(source.width) * kCellPixels, side(source.height) * kCellPixels};
}

Size fitted(Size source, int frames, double least_pixels, double most_pixels) {
  const Size rounded{nearest_multiple(source.width, kCellPixels), nearest_multiple(source.height, kCellPixels)};
  const auto pixels = static_cast<double>(rounded.pixels() * (frames == 1 ? 1 : nearest_multiple(frames, 2)));
  if (pixels > most_pixels) return shrunk(source, frames, most_pixels);
  return pixels < least_pixels ? grown(source, frames, least_pixels) : rounded;
}

/// `size`, or a smaller one for `source` if it has too many cells.
Size capped(Size size, Size source, int max_tokens) {
  if (static_cast<double>(size.pixels()) <= max_tokens * kCellArea) return size;
  size = shrunk(source, 1, max_tokens * kCellArea);
  // A side of less than a cell was rounded up, which the other must make up for.
  return {std::min(size.width, max_tokens * kCellPixels), std::min(size.height, max_tokens * kCellPixels)};
}

}  // namespace

Size picture_size(Size source, int max_tokens) {
  return capped(fitted(source, 1, kLeastPicturePixels, kMostPictureTokens * kCellArea), source, max_tokens);
}

Size frame_size(Size source, int frames, int max_tokens) {
  if (const int shorter = std::min(source.width, source.height); shorter < kCellPixels) {
    const double scale = 1.0 * kCellPixels / shorter;
    source = {static_cast<int>(source.width * scale), static_cast<int>(source.height * scale)};
  }
  return capped(fitted(source, std::max(frames, 2), kLeastVideoPixels, kMostVideoPixels), source, max_tokens);
}

std::vector<int> sample_frames(int total, double frames_per_second) {
  const double wanted = std::clamp(total / frames_per_second * kSamplesPerSecond, kLeastSamples, kMostSamples);
  const int count = std::min(static_cast<int>(wanted), total);
  const double step = (total - 1.0) / std::max(count - 1, 1);
  std::vector<int> indices(count);
  for (int index = 0; index < count; ++index) indices[index] = static_cast<int>(std::nearbyint(index * step));
  return indices;
}

}  // namespace tandem::media
