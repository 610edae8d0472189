#pragma once

namespace tandem::cli {

/// From now on the first SIGTERM or SIGINT requests a stop, and a second one of the same kind ends the process.
void catch_stop_signals();

/// Any thread may call it, after catch_stop_signals.
void request_stop();

void wait_for_stop_request();

}  // namespace tandem::cli
