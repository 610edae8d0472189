#pragma once

#include <cstddef>
#include <deque>
#include <mutex>
#include <utility>

#include "coordinator/api/json.hpp"

namespace tandem::api {

/// The latest requests that ended, without their text, for /status. Any thread may call it.
class FinishedRequests {
 public:
  void add(Json request) {
    const std::scoped_lock lock(mutex_);
    requests_.push_front(std::move(request));
    if (requests_.size() > kKept) requests_.pop_back();
  }

  /// The newest comes first.
  [[nodiscard]] Json list() const {
    const std::scoped_lock lock(mutex_);
    return requests_;
  }

 private:
  static constexpr std::size_t kKept = 50;

  mutable std::mutex mutex_;
  std::deque<Json> requests_;
};

}  // namespace tandem::api
