#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "coordinator/media/codecs.hpp"

namespace tandem::media {
namespace {

int orientation(const WebPDemuxer* container) {
  WebPChunkIterator exif{};
  if (WebPDemuxGetChunk(container, "EXIF", 1, &exif) == 0) return 1;
  const int found = exif_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
  WebPDemuxReleaseChunkIterator(&exif);
  return found;
}

}  // namespace

/// The decoder of animations reads stills too.
Image decode_webp(std::string_view file) {
  const WebPData data{reinterpret_cast<const std::uint8_t*>(file.data()), file.size()};
  int width = 0;
  int height = 0;
  if (WebPGetInfo(data.bytes, data.size, &width, &height) == 0) throw_damaged("WebP", "its header is wrong");
  const Size size = checked_size(width, height);

  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(WebPAnimDecoderNew(&data, nullptr),
                                                                                   WebPAnimDecoderDelete);
  WebPAnimInfo canvas{};
  std::uint8_t* rgba = nullptr;
  int timestamp = 0;
  if (WebPAnimDecoderGetInfo(decoder.get(), &canvas) == 0 ||
      checked_size(canvas.canvas_width, canvas.canvas_height) != size ||
      WebPAnimDecoderGetNext(decoder.get(), &rgba, &timestamp) == 0) {
    throw_damaged("WebP", "its pixels cannot be decoded");
  }
  return turn_upright(flatten(size, {rgba, size.pixels() * 4}), orientation(WebPAnimDecoderGetDemuxer(decoder.get())));
}

}  // namespace tandem::media
