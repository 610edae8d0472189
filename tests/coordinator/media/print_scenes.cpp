// For tests/e2e/test_picture_pixels.py: print_scenes picture|video MAX_TOKENS < FILE
// Writes, for each scene, a line with its frames, height, width and seconds, and then its pixels.
#include <iostream>
#include <iterator>
#include <string>

#include "common/error.hpp"
#include "coordinator/media/reader.hpp"

int main(int argc, char** argv) {
  using namespace tandem::media;
  if (argc != 3) return 2;
  std::ios::sync_with_stdio(false);
  const std::string file(std::istreambuf_iterator<char>(std::cin), {});
  const Kind kind = std::string(argv[1]) == "video" ? Kind::kVideo : Kind::kPicture;
  try {
    for (const auto& [picture, seconds] : decode_scenes(kind, file, std::stoi(argv[2]), {})) {
      std::cout << picture->frames << ' ' << picture->height << ' ' << picture->width << ' ' << seconds << '\n';
      std::cout.write(reinterpret_cast<const char*>(picture->rgb.data()), std::ssize(picture->rgb));
    }
  } catch (const tandem::Error& error) {
    std::cerr << error.what();
    return 1;
  }
}
