#pragma once

#include "coordinator/media/image.hpp"

namespace tandem::media {

/// Antialiased bicubic resampling. It rounds as torchvision does for bytes, and so gives the reference's pixels.
Image resize(Image image, Size size);

}  // namespace tandem::media
