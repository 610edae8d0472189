#include <array>
#include <csetjmp>
#include <cstdio>
#include <string>
#include <utility>

#include "coordinator/media/codecs.hpp"

// These need <cstdio> first, and each other in this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace tandem::media {
namespace {

/// Each scan of a progressive file visits every pixel and may take only a few bytes. Encoders write about ten.
constexpr int kMaxScans = 100;

/// Adobe's files store how much light each ink leaves, so the product with black's is the colour.
Image from_inks(Size size, std::span<const std::uint8_t> cmyk) {
  Image image{size, std::vector<std::uint8_t>(size.pixels() * kChannels)};
  for (std::size_t pixel = 0; pixel < size.pixels(); ++pixel) {
    for (int channel = 0; channel < kChannels; ++channel) {
      image.rgb[pixel * kChannels + channel] = (cmyk[pixel * 4 + channel] * cmyk[pixel * 4 + 3] + 127) / 255;
    }
  }
  return image;
}

/// libjpeg reports errors by longjmp, so all that needs a destructor is a member.
class JpegDecoder {
 public:
  explicit JpegDecoder(std::string_view file) : file_(file) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = fail;
    errors_.emit_message = [](j_common_ptr jpeg, int /*level*/) {
      if (jpeg->err->msg_code == JWRN_JPEG_EOF) fail(jpeg);  // libjpeg would fill the rest with grey.
    };
    progress_.progress_monitor = [](j_common_ptr jpeg) {
      auto& self = *static_cast<JpegDecoder*>(jpeg->client_data);
      if (self.jpeg_.input_scan_number > kMaxScans) self.give_up("it has too many scans");
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  Image decode() {
    if (setjmp(escape_) != 0) throw_damaged("JPEG", problem_);
    read_pixels();
    const bool inks = jpeg_.out_color_space == JCS_CMYK;
    return turn_upright(inks ? from_inks(size_, pixels_) : Image{size_, std::move(pixels_)}, orientation());
  }

 private:
  void read_pixels() {
    jpeg_create_decompress(&jpeg_);
    jpeg_.progress = &progress_;
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(file_.data()), file_.size());
    jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&jpeg_, TRUE);
    size_ = checked_size(jpeg_.image_width, jpeg_.image_height);

    if (jpeg_.out_color_space != JCS_CMYK) jpeg_.out_color_space = JCS_RGB;
    jpeg_start_decompress(&jpeg_);
    const std::size_t row_bytes = static_cast<std::size_t>(size_.width) * jpeg_.output_components;
    pixels_.resize(row_bytes * size_.height);
    while (jpeg_.output_scanline < jpeg_.output_height) {
      JSAMPROW row = &pixels_[jpeg_.output_scanline * row_bytes];
      jpeg_read_scanlines(&jpeg_, &row, 1);
    }
  }

  [[nodiscard]] int orientation() const {
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view block(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (block.starts_with("Exif")) return exif_orientation(block);
    }
    return 1;
  }

  [[noreturn]] static void fail(j_common_ptr jpeg) {
    std::array<char, JMSG_LENGTH_MAX> problem{};
    jpeg->err->format_message(jpeg, problem.data());
    static_cast<JpegDecoder*>(jpeg->client_data)->give_up(problem.data());
  }

  [[noreturn]] void give_up(const char* problem) {
    problem_ = problem;
    std::longjmp(escape_, 1);
  }

  std::string_view file_;
  std::string problem_;
  Size size_;
  std::vector<std::uint8_t> pixels_;
  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
};

}  // namespace

Image decode_jpeg(std::string_view file) { return JpegDecoder(file).decode(); }

}  // namespace tandem::media
