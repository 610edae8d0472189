#include <png.h>

#include <csetjmp>
#include <new>
#include <string>
#include <utility>

#include "coordinator/media/codecs.hpp"

namespace tandem::media {
namespace {

/// libpng reports errors by longjmp, so all that needs a destructor is a member.
class PngDecoder {
 public:
  explicit PngDecoder(std::string_view file)
      : rest_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Image decode() {
    if (info_ == nullptr) throw std::bad_alloc();
    if (!attempt(&PngDecoder::read_pixels)) throw_damaged("PNG", problem_);
    attempt(&PngDecoder::read_trailer);  // It may hold the orientation, but the pixels are good without it.
    const bool has_alpha = png_get_channels(png_, info_) > kChannels;
    return turn_upright(has_alpha ? flatten(size_, pixels_) : Image{size_, std::move(pixels_)}, orientation());
  }

 private:
  bool attempt(void (PngDecoder::*step)()) {
    if (setjmp(png_jmpbuf(png_)) != 0) return false;
    (this->*step)();
    return true;
  }

  void read_pixels() {
    png_set_read_fn(png_, this, supply);
    // Text and colour profiles would be inflated for nothing.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(png_, info_);
    size_ = checked_size(png_get_image_width(png_, info_), png_get_image_height(png_, info_));

    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    const std::size_t row_bytes = png_get_rowbytes(png_, info_);
    pixels_.resize(row_bytes * size_.height);
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < size_.height; ++y) png_read_row(png_, &pixels_[y * row_bytes], nullptr);
    }
  }

  void read_trailer() { png_read_end(png_, info_); }

  [[nodiscard]] int orientation() const {
    png_uint_32 bytes = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &bytes, &exif);
    return exif_orientation({reinterpret_cast<const char*>(exif), bytes});
  }

  static void supply(png_structp png, png_bytep out, std::size_t count) {
    std::string_view& rest = static_cast<PngDecoder*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "it ends early");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(out), count));
  }

  static void fail(png_structp png, png_const_charp problem) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->problem_ = problem;
    png_longjmp(png, 1);
  }

  std::string_view rest_;
  std::string problem_;
  Size size_;
  std::vector<std::uint8_t> pixels_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

Image decode_png(std::string_view file) { return PngDecoder(file).decode(); }

}  // namespace tandem::media
