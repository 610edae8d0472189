// Pixels between a file and a Picture.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace tandem::media {

inline constexpr int kChannels = 3;
inline constexpr std::int64_t kMaxSourcePixels = 1 << 26;

struct Size {
  [[nodiscard]] std::size_t pixels() const { return static_cast<std::size_t>(width) * height; }
  bool operator==(const Size&) const = default;

  int width = 0;
  int height = 0;
};

struct Image {
  Size size;
  std::vector<std::uint8_t> rgb{};  ///< [y][x][channel].
};

/// Takes the size that a file's header claims, and throws Error if it is empty, too large or too narrow to decode.
Size checked_size(std::int64_t width, std::int64_t height);

/// What the pixels look like on a white page.
Image flatten(Size size, std::span<const std::uint8_t> rgba);

/// Undoes an EXIF orientation, 1 to 8.
Image turn_upright(Image image, int orientation);

}  // namespace tandem::media
