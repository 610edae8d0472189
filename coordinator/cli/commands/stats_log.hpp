// The lines of --log-stats-interval-ms.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <thread>

#include "coordinator/engine/activity.hpp"

namespace tandem::cli {

/// What the requests that are open `now` have done since `before`. Empty if there are none.
std::string describe_progress(const engine::Activity& before, const engine::Activity& now,
                              std::chrono::duration<double> elapsed);

/// Logs that for as long as the thread lives.
std::jthread log_progress(std::function<engine::Activity()> activity, std::chrono::milliseconds interval);

}  // namespace tandem::cli
