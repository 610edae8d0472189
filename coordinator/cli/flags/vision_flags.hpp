#pragma once

#include "coordinator/cli/flags/options.hpp"

namespace tandem::cli {

void add_vision_flags(Flags& flags, ServeOptions& options);
/// The one of them that `inspect` has too.
Flag& add_residency_flag(Flags& flags, ModelOptions& options);

}  // namespace tandem::cli
