// Which cores this process's threads run on.
#pragma once

#include <string_view>

namespace tandem {

/// Those that the process may run on, or fewer if its container has a quota of time.
int usable_cores();

/// The caller's, or -1 if that is unknown.
int current_core();

/// The id of this process's thread of that name, or 0.
int find_thread(std::string_view name);

/// Returns whether the thread now runs on that core alone.
bool pin_thread(int thread, int core);

}  // namespace tandem
