#include "coordinator/cli/commands/exit_deadline.hpp"

#include <spdlog/spdlog.h>

#include <condition_variable>
#include <cstdlib>
#include <mutex>

#include "common/log.hpp"

namespace tandem::cli {

std::jthread exit_after(std::chrono::seconds limit, int code) {
  return std::jthread([limit, code](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    if (std::condition_variable_any().wait_for(lock, stop, limit, [&stop] { return stop.stop_requested(); })) return;
    spdlog::warn("Quitting without waiting for a thread that is stuck");
    flush_log();
    std::_Exit(code);
  });
}

}  // namespace tandem::cli
