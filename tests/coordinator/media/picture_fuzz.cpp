#include "coordinator/media/base64.hpp"
#include "coordinator/media/reader.hpp"
#include "tests/coordinator/media/samples.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace tandem::fuzz {

Corpus corpus() {
  using namespace media::samples;
  Corpus corpus{.seeds = {}, .words = {"IDAT", "tRNS", "eXIf", "ANMF", "VP8L", "\xFF\xC2", "\xFF\xDA", "\x21\xF9\x04"}};
  for (const std::string_view sample : {kPng, kJpeg, kWebp, kGif}) corpus.seeds.push_back(media::decode_base64(sample));
  return corpus;
}

void test_one_input(std::string_view input) {
  constexpr int kMaxTokens = 2;
  const media::Scenes scenes = decode_scenes(media::Kind::kPicture, input, kMaxTokens, {media::Clock::now()});
  const Picture& picture = *scenes.at(0).picture;
  require(picture.cells() >= 1 && picture.cells() <= kMaxTokens, "the picture keeps to the limit");
  require(std::ssize(picture.rgb) == 3 * picture.cells() * kCellPixels * kCellPixels, "the pixels fill whole cells");
}

}  // namespace tandem::fuzz
