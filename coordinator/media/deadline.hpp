#pragma once

#include <stop_token>

#include "common/error.hpp"
#include "coordinator/media/settings.hpp"

namespace tandem::media {

/// When slow work on a client's file must end.
struct Deadline {
  /// Throws Error once the time has passed or the client has left.
  void check() const {
    if (cancelled.stop_requested()) throw Error("its client has left");
    if (Clock::now() > time) throw Error("reading it takes too long; send a shorter or smaller file");
  }

  Clock::time_point time = Clock::time_point::max();
  std::stop_token cancelled{};
};

}  // namespace tandem::media
