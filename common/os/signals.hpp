#pragma once

namespace tandem {

inline constexpr int kExitInterrupted = 130;  ///< What a shell reports after Ctrl-C.

/// Makes a write to a closed pipe, or past the limit on a file's size, fail without ending the process.
void ignore_write_signals();

/// Makes SIGTERM and SIGINT end the process even as a container's first one, which the kernel shields from them.
void obey_stop_signals();

/// From here on the first SIGTERM or SIGINT requests a stop, and a second one of the same kind ends the process.
void catch_stop_signals();
/// Any thread may call it, after catch_stop_signals.
void request_stop();
void wait_for_stop_request();

/// Ctrl-C calls `handler`, which may do no more than set an atomic flag.
void catch_interrupts(void (*handler)(int signal));

/// Ends this process when `parent` ends, and not for SIGTERM or SIGINT. Throws Error if the parent is gone already.
void end_only_with(int parent);

}  // namespace tandem
