#pragma once

#include <chrono>
#include <string>

#include "common/error.hpp"

namespace tandem::hub {

/// A failure of the network or the server, which another try may not meet.
class TransientError : public Error {
 public:
  explicit TransientError(const std::string& text, std::chrono::seconds pause = {}, bool no_connection = false)
      : Error(text), told_pause(pause), unreachable(no_connection) {}

  std::chrono::seconds told_pause;  ///< How long the server asks to be left alone, or 0.
  bool unreachable;                 ///< It failed at once, as it does without a network.
};

/// Sleeps before the next try: as long as the server asks, or else longer with each of the `failures` in a row. Throws
/// Error after too many of them, or if the server asks for too long.
void pause_or_give_up(const TransientError& error, int failures);

}  // namespace tandem::hub
