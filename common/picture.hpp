// What the vision tower reads: a still picture, or two frames of a video.
#pragma once

#include <cstdint>
#include <vector>

namespace tandem {

inline constexpr int kCellPixels = 32;  ///< The side of the square that one prompt token stands for.

struct Picture {
  [[nodiscard]] int cell_rows() const { return height / kCellPixels; }
  [[nodiscard]] int cell_columns() const { return width / kCellPixels; }
  [[nodiscard]] int cells() const { return cell_rows() * cell_columns(); }

  int width = 0;  ///< Both sides are multiples of kCellPixels.
  int height = 0;
  int frames = 1;                   ///< 1 or 2.
  std::vector<std::uint8_t> rgb{};  ///< [frame][y][x][channel].
  std::uint64_t digest = 0;         ///< Of all the above. The prefix cache tells pictures apart by it.
};

}  // namespace tandem
