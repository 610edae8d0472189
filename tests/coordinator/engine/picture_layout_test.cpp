#include "coordinator/engine/schedule/picture_layout.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>

namespace tandem::engine {
namespace {

/// Two rows of three cells.
PlacedPicture picture_at(int first_token, std::uint64_t digest) {
  return {first_token,
          std::make_shared<Picture>(3 * kCellPixels, 2 * kCellPixels, 1, std::vector<std::uint8_t>(9), digest)};
}

TEST_CASE("cells get a row and a column, and the text after a picture goes on from its longer side") {
  const PictureLayout layout({picture_at(1, 7), picture_at(9, 8)});
  proto::Prefill chunk{.tokens = std::vector<int>(7)};
  std::uint64_t encoded = 0;
  layout.describe(chunk, encoded);
  CHECK(chunk.rope_positions == std::vector{0, 0, 0, 1, 1, 1, 1, 1, 2, 1, 1, 3, 1, 2, 1, 1, 2, 2, 1, 2, 3, 4, 4, 4});
  CHECK(layout.rope_offset(8) == -3);
  CHECK(layout.rope_offset(15) == -6);
}

TEST_CASE("a picture that spans two chunks is sent once") {
  const PictureLayout layout({picture_at(1, 7)});
  std::array chunks{proto::Prefill{.tokens = {0, 0, 0}}, proto::Prefill{.position = 3, .tokens = {0, 0, 0, 0}}};
  std::uint64_t encoded = 0;
  for (proto::Prefill& chunk : chunks) layout.describe(chunk, encoded);
  CHECK(layout.is_split_at(3));
  CHECK_FALSE(chunks[0].pictures.at(0).picture.rgb.empty());
  CHECK(chunks[1].pictures.at(0).picture.rgb.empty());
  CHECK(chunks[1].pictures.at(0).first_row == -2);
}

TEST_CASE("tokens tell pictures apart, and from every token") {
  const auto tokens_with = [](std::uint64_t digest) {
    std::vector<int> tokens(8, 5);
    PictureLayout({picture_at(1, digest)}).hash_cells(tokens);
    return tokens;
  };
  CHECK(tokens_with(7) == tokens_with(7));
  CHECK(tokens_with(7)[1] != tokens_with(8)[1]);
  CHECK(std::ranges::count_if(tokens_with(7), [](int key) { return key < 0; }) == 6);
}

}  // namespace
}  // namespace tandem::engine
