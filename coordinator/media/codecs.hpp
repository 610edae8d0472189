// The picture formats. Each decoder checks the size before it allocates pixels, and throws Error for a bad file.
#pragma once

#include <string_view>

#include "coordinator/media/image.hpp"

namespace tandem::media {

/// Whether it begins as a file of one of the four formats does.
bool has_decoder(std::string_view file);
/// Tells the format by the file's first bytes. The result is upright and opaque; an animation gives its first frame.
Image decode_image(std::string_view file);

Image decode_png(std::string_view file);
Image decode_jpeg(std::string_view file);
Image decode_webp(std::string_view file);
Image decode_gif(std::string_view file);

[[noreturn]] void throw_damaged(std::string_view format, std::string_view detail);

/// The orientation in an EXIF block, with or without its "Exif" prefix. 1, for upright, if there is none.
int exif_orientation(std::string_view exif);

}  // namespace tandem::media
