#include <arpa/inet.h>
#include <doctest/doctest.h>

#include <random>
#include <string>

#include "common/error.hpp"
#include "coordinator/media/base64.hpp"
#include "coordinator/media/codecs.hpp"
#include "coordinator/media/fetch.hpp"
#include "coordinator/media/reader.hpp"
#include "coordinator/media/sizes.hpp"
#include "tests/coordinator/media/samples.hpp"

namespace tandem::media {
namespace {

using doctest::Contains;
using namespace samples;

std::shared_ptr<const Picture> read(Reader& reader, std::string_view source) {
  return reader.read(Kind::kPicture, source, {}).at(0).picture;
}

/// Only classifies the address; nothing is sent to it.
bool is_public(const char* text) {
  std::array<std::uint8_t, 16> bytes{};
  if (::inet_pton(AF_INET, text, bytes.data()) == 1) return is_public_address(std::span(bytes).first(4));
  REQUIRE(::inet_pton(AF_INET6, text, bytes.data()) == 1);
  return is_public_address(bytes);
}

TEST_CASE("base64 may be padded, wrapped or URL-safe") {
  CHECK(decode_base64("Zm9vYg==") == "foob");
  CHECK(decode_base64("Zm9v\r\nYmE") == "fooba");
  CHECK(decode_base64("-_-_") == decode_base64("+/+/"));
  CHECK(decode_base64("Z").empty());
  CHECK_THROWS_WITH_AS(decode_base64("shot.png"), Contains("not base64"), Error);
}

TEST_CASE("A file that is cut off is refused, or gives the whole picture") {
  for (const std::string_view sample : {kPng, kJpeg, kWebp, kGif}) {
    const std::string file = decode_base64(sample);
    const Image whole = decode_image(file);
    CHECK(whole.size == (sample == kGif ? Size{4, 2} : Size{2, 4}));
    std::size_t refused = 0;
    for (std::size_t bytes = 0; bytes < file.size(); ++bytes) {
      try {
        const Image image = decode_image(file.substr(0, bytes));
        CHECK(image.rgb.size() == whole.rgb.size());
      } catch (const Error&) {
        ++refused;
      }
    }
    CHECK(refused > file.size() / 2);
  }
}

TEST_CASE("The size is judged by the header alone") {
  std::string gif = decode_base64(kGif);
  CHECK_THROWS_WITH_AS(decode_image(gif.replace(6, 4, "\xFF\xFF\xFF\xFF")), Contains("65535 x 65535 pixels"), Error);
  std::string jpeg = decode_base64(kJpeg);
  jpeg.replace(jpeg.find("\xFF\xC0") + 5, 4, "\x7F\xFF\x7F\xFF");
  CHECK_THROWS_WITH_AS(decode_image(jpeg), Contains("scale it down"), Error);
  CHECK_THROWS_WITH_AS(checked_size(201, 1), Contains("200 times"), Error);
}

TEST_CASE("No size exceeds the limit on tokens") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const int width = 1 + static_cast<int>(random() % (trial % 2 == 0 ? 8000 : 200));
    const int height = std::max(1 + width / 200, static_cast<int>(random() % 200));
    const int limit = 1 + static_cast<int>(random() % 100);
    for (const Size size : {picture_size({width, height}, limit), frame_size({height, width}, 1 + trial % 9, limit)}) {
      const Picture picture{.width = size.width, .height = size.height};
      const auto cells = static_cast<std::size_t>(picture.cells());
      REQUIRE((cells >= 1 && picture.cells() <= limit && cells * kCellPixels * kCellPixels == size.pixels()));
    }
  }
}

TEST_CASE("Frames are sampled twice a second, from 4 to 768") {
  CHECK(sample_frames(1, 30) == std::vector{0});
  CHECK(sample_frames(10, 30) == std::vector{0, 3, 6, 9});
  CHECK(sample_frames(75, 30) == std::vector{0, 18, 37, 56, 74});
  CHECK(sample_frames(100000, 30).size() == 768);
  CHECK(sample_frames(5, 1e-300).size() == 5);
}

TEST_CASE("The reader keeps the pictures that were used last") {
  constexpr std::size_t kPictureBytes = 2UL * kCellPixels * kCellPixels * kChannels;
  Reader reader({.max_tokens = 2, .cache_bytes = 2 * kPictureBytes});
  const auto png = read(reader, kPng);
  const auto gif = read(reader, kGif);
  REQUIRE(png->rgb.size() == kPictureBytes);
  CHECK(png->digest != gif->digest);
  CHECK(read(reader, "data:image/jpeg;base64," + std::string(kPng)) == png);

  read(reader, kJpeg);
  CHECK(read(reader, kPng) == png);
  CHECK(read(reader, kGif) != gif);
  CHECK(read(reader, kGif)->digest == gif->digest);
}

TEST_CASE("The reader says why it does not follow a URL") {
  Reader reader({});
  CHECK_THROWS_WITH_AS(read(reader, "file:shot.png"), Contains("data:image/png;base64"), Error);
  CHECK_THROWS_WITH_AS(read(reader, "HTTPS://"), Contains("--vision-urls"), Error);
}

TEST_CASE("Only addresses of the open internet are public") {
  for (const char* address :
       {"0.0.0.0", "10.1.2.3", "100.127.0.1", "127.8.8.8", "169.254.0.1", "172.31.255.255", "192.168.0.1", "198.19.0.1",
        "224.0.0.1", "255.255.255.255", "::", "::1", "fd00::1", "fe80::1", "ff02::1", "::ffff:10.0.0.1",
        "64:ff9b::127.0.0.1", "2002:a00:1::", "2001::1"}) {
    CHECK_MESSAGE(!is_public(address), std::string(address));
  }
  for (const char* address : {"11.0.0.1", "100.128.0.1", "172.32.0.1", "223.1.1.1", "2a00::1", "::ffff:11.0.0.1"}) {
    CHECK_MESSAGE(is_public(address), std::string(address));
  }
}

}  // namespace
}  // namespace tandem::media
