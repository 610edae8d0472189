#include "coordinator/media/codecs.hpp"

#include <fmt/format.h>

#include "common/error.hpp"

namespace tandem::media {
namespace {

decltype(&decode_png) find_decoder(std::string_view file) {
  if (file.starts_with("\x89PNG")) return decode_png;
  if (file.starts_with("\xFF\xD8\xFF")) return decode_jpeg;
  if (file.starts_with("RIFF") && file.size() > 8 && file.substr(8).starts_with("WEBP")) return decode_webp;
  return file.starts_with("GIF8") ? decode_gif : nullptr;
}

}  // namespace

bool has_decoder(std::string_view file) { return find_decoder(file) != nullptr; }

Image decode_image(std::string_view file) {
  if (const auto decode = find_decoder(file)) return decode(file);
  throw Error("it is not a PNG, JPEG, WebP or GIF file; convert it to one of these");
}

void throw_damaged(std::string_view format, std::string_view detail) {
  throw Error(fmt::format("the {} file is damaged ({}); save it again", format, detail));
}

/// The block is a TIFF file: a byte order, the offset of a directory, and there a count and entries of 12 bytes.
int exif_orientation(std::string_view exif) {
  constexpr std::string_view kPrefix("Exif\0\0", 6);
  constexpr std::size_t kOrientationTag = 0x0112;
  constexpr std::size_t kEntryBytes = 12;
  if (exif.starts_with(kPrefix)) exif.remove_prefix(kPrefix.size());
  const bool big_endian = exif.starts_with("MM");
  const auto number = [&](std::size_t at, std::size_t bytes) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < bytes && at + bytes <= exif.size(); ++i) {
      value = (value << 8U) | static_cast<unsigned char>(exif[at + (big_endian ? i : bytes - 1 - i)]);
    }
    return value;
  };
  const std::size_t directory = number(4, 4);
  for (std::size_t index = 0; index < number(directory, 2); ++index) {
    const std::size_t entry = directory + 2 + index * kEntryBytes;
    if (number(entry, 2) == kOrientationTag) return static_cast<int>(number(entry + 8, 2));
  }
  return 1;
}

}  // namespace tandem::media
