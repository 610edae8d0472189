#include "coordinator/api/no_effect.hpp"

#include <spdlog/spdlog.h>

#include <mutex>
#include <set>
#include <string>

namespace tandem::api {

void log_no_effect(std::string_view kind, std::string_view name) {
  constexpr std::size_t kMaxNames = 1000;
  constexpr std::size_t kMaxNameBytes = 100;
  static std::mutex mutex;
  static std::set<std::string> logged;
  const std::string what = fmt::format("{} {}", kind, name.substr(0, kMaxNameBytes));
  const std::scoped_lock lock(mutex);
  if (logged.size() == kMaxNames || !logged.insert(what).second) return;
  spdlog::info("A request has the {}, which has no effect here. This is logged once", what);
  if (logged.size() == kMaxNames) spdlog::info("No more of what has no effect will be named");
}

}  // namespace tandem::api
