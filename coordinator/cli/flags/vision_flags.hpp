#pragma once

#include "coordinator/cli/flags/options.hpp"

namespace tandem::cli {

void add_vision_flags(Flags& flags, ServeOptions& options);

}  // namespace tandem::cli
