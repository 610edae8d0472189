// `tandem chat` and `tandem run`. Call them on the main thread, since they may call serve().
#pragma once

#include "coordinator/cli/flags/talk_options.hpp"

namespace tandem::cli {

int chat(const TalkOptions& options);
int run_once(const TalkOptions& options);

}  // namespace tandem::cli
