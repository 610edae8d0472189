#include "coordinator/cli/commands/stats_log.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <utility>

namespace tandem::cli {

std::string describe_progress(const engine::Activity& before, const engine::Activity& now,
                              std::chrono::duration<double> elapsed) {
  using Progress = engine::RequestProgress;
  if (now.requests.empty()) return {};
  const auto tokens_read = [](const Progress& request) {
    return std::max(request.prompt_tokens_done - request.cached_tokens, 0);
  };
  int read = 0;
  int written = 0;
  for (const Progress& request : now.requests) {
    const auto found = std::ranges::find(before.requests, request.id, &Progress::id);
    const Progress earlier = found == before.requests.end() ? Progress() : *found;
    read += std::max(tokens_read(request) - tokens_read(earlier), 0);
    written += request.completion_tokens - earlier.completion_tokens;
  }
  const auto count = [&](Progress::Phase phase) { return std::ranges::count(now.requests, phase, &Progress::phase); };
  return fmt::format("Requests: {} reading, {} writing, {} waiting; {:.0f} tokens/s read, {:.1f} tokens/s written",
                     count(Progress::Phase::kReading), count(Progress::Phase::kWriting),
                     count(Progress::Phase::kQueued) + count(Progress::Phase::kSwapped), read / elapsed.count(),
                     written / elapsed.count());
}

std::jthread log_progress(std::function<engine::Activity()> activity, std::chrono::milliseconds interval) {
  return std::jthread([activity = std::move(activity), interval](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleeper;
    engine::Activity before;
    while (!sleeper.wait_for(lock, stop, interval, [&stop] { return stop.stop_requested(); })) {
      engine::Activity now = activity();
      if (const std::string line = describe_progress(before, now, interval); !line.empty()) spdlog::info("{}", line);
      before = std::move(now);
    }
  });
}

}  // namespace tandem::cli
