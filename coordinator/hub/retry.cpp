#include "coordinator/hub/retry.hpp"

#include <spdlog/spdlog.h>

#include <thread>

namespace tandem::hub {
namespace {

constexpr int kMaxFailures = 6;
constexpr std::chrono::seconds kLongestPause{900};  ///< Three of the hub's rate-limit windows.

}  // namespace

void pause_or_give_up(const TransientError& error, int failures) {
  const bool is_told = error.told_pause.count() > 0;
  const std::chrono::seconds pause = is_told ? error.told_pause : std::chrono::seconds(failures * failures);
  if (pause > kLongestPause) {
    throw Error(
        fmt::format("{}; the hub asks for a pause of {} s. The next start resumes.", error.what(), pause.count()));
  }
  if (failures >= kMaxFailures) throw Error(fmt::format("{}. The next start resumes.", error.what()));
  spdlog::warn("{}; trying again in {} s{}", error.what(), pause.count(), is_told ? ", as the hub asks" : "");
  std::this_thread::sleep_for(pause);
}

}  // namespace tandem::hub
