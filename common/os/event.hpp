#pragma once

#include <chrono>

#include "common/os/file.hpp"

namespace tandem {

/// Wakes a thread that waits for descriptors.
class Event {
 public:
  Event();

  /// Any thread or signal handler may call it.
  void set() const;
  void clear() const;
  /// It is readable while the event is set.
  [[nodiscard]] int descriptor() const { return descriptor_.get(); }

 private:
  Descriptor descriptor_;
};

/// Whether a read would return at once, after waiting up to `patience` for that.
bool is_readable(int descriptor, std::chrono::milliseconds patience);

}  // namespace tandem
