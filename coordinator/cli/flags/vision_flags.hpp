#pragma once

#include <memory>

#include "coordinator/cli/flags/options.hpp"

namespace tandem::cli {

void add_vision_flags(Flags& flags, ServeOptions& options);

/// Null without --vision.
std::shared_ptr<media::Reader> make_media_reader(const ServeOptions& options);

}  // namespace tandem::cli
