// Times a picture file's way to the pixels that the tower reads: tandem-bench-picture FILE...
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <span>
#include <sstream>

#include "common/error.hpp"
#include "coordinator/media/reader.hpp"

namespace tandem::media {
namespace {

void measure(const char* path) {
  std::ostringstream contents;
  if (!(contents << std::ifstream(path, std::ios::binary).rdbuf())) throw Error(fmt::format("cannot read {}", path));
  const std::string file = contents.str();
  std::array<double, 21> times{};
  Scenes scenes;
  for (double& milliseconds : times) {
    const Clock::time_point start = Clock::now();
    scenes = decode_scenes(Kind::kPicture, file, Settings().max_tokens, {});
    milliseconds = std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  }
  std::ranges::sort(times);
  const Picture& picture = *scenes.front().picture;
  fmt::print("{}: {} bytes to {} x {} pixels, median {:.1f} ms, least {:.1f} ms\n", path, file.size(), picture.width,
             picture.height, times[times.size() / 2], times.front());
}

}  // namespace
}  // namespace tandem::media

int main(int argc, char** argv) {
  try {
    if (argc < 2) throw tandem::Error("usage: tandem-bench-picture FILE...");
    for (const char* path : std::span(argv + 1, argv + argc)) tandem::media::measure(path);
  } catch (const tandem::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
