#include <gif_lib.h>

#include <algorithm>
#include <memory>

#include "coordinator/media/codecs.hpp"

namespace tandem::media {
namespace {

/// The rows that one pass over a frame visits.
struct Pass {
  int first = 0;
  int step = 1;
};

[[noreturn]] void fail(int code) {
  const char* problem = GifErrorString(code);
  throw_damaged("GIF", problem == nullptr ? "it has no frame" : problem);
}

void check(int result, const GifFileType& gif) {
  if (result == GIF_ERROR) fail(gif.Error);
}

int supply(GifFileType* gif, GifByteType* out, int count) {
  std::string_view& rest = *static_cast<std::string_view*>(gif->UserData);
  const std::size_t copied = rest.copy(reinterpret_cast<char*>(out), count);
  rest.remove_prefix(copied);
  return static_cast<int>(copied);
}

/// Reads up to the first frame's pixels, and returns the index of its transparent colour.
int find_frame(GifFileType& gif) {
  GraphicsControlBlock control{};
  control.TransparentColor = NO_TRANSPARENT_COLOR;
  GifRecordType record = UNDEFINED_RECORD_TYPE;
  for (check(DGifGetRecordType(&gif, &record), gif); record == EXTENSION_RECORD_TYPE;
       check(DGifGetRecordType(&gif, &record), gif)) {
    int code = 0;
    GifByteType* block = nullptr;
    check(DGifGetExtension(&gif, &code, &block), gif);
    if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr) DGifExtensionToGCB(block[0], block + 1, &control);
    while (block != nullptr) check(DGifGetExtensionNext(&gif, &block), gif);
  }
  if (record != IMAGE_DESC_RECORD_TYPE) fail(D_GIF_ERR_NO_IMAG_DSCR);
  check(DGifGetImageDesc(&gif), gif);
  return control.TransparentColor;
}

Image read_frame(GifFileType& gif, int transparent) {
  const GifImageDesc& frame = gif.Image;
  const ColorMapObject* palette = frame.ColorMap != nullptr ? frame.ColorMap : gif.SColorMap;
  if (palette == nullptr) fail(D_GIF_ERR_NO_COLOR_MAP);
  if (frame.Width < 1 || frame.Height < 1) fail(D_GIF_ERR_IMAGE_DEFECT);
  const Size size =
      checked_size(std::max(gif.SWidth, frame.Left + frame.Width), std::max(gif.SHeight, frame.Top + frame.Height));

  Image image{size, std::vector<std::uint8_t>(size.pixels() * kChannels, 255)};
  std::vector<GifPixelType> line(frame.Width);
  for (const Pass pass : frame.Interlace ? std::vector<Pass>{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : std::vector<Pass>(1)) {
    for (int y = pass.first; y < frame.Height; y += pass.step) {
      check(DGifGetLine(&gif, line.data(), frame.Width), gif);
      const std::size_t row = frame.Top + y;
      std::uint8_t* out = &image.rgb[(row * size.width + frame.Left) * kChannels];
      for (const GifPixelType index : line) {
        if (index != transparent && index < palette->ColorCount) {
          out[0] = palette->Colors[index].Red;
          out[1] = palette->Colors[index].Green;
          out[2] = palette->Colors[index].Blue;
        }
        out += kChannels;
      }
    }
  }
  return image;
}

}  // namespace

Image decode_gif(std::string_view file) {
  int code = 0;
  const auto close = [](GifFileType* open) { DGifCloseFile(open, nullptr); };
  const std::unique_ptr<GifFileType, decltype(close)> gif(DGifOpen(&file, supply, &code));
  if (!gif) fail(code);
  return read_frame(*gif, find_frame(*gif));
}

}  // namespace tandem::media
