#pragma once

#include <sys/eventfd.h>

#include "common/os/process.hpp"

namespace tandem {

/// Lets any thread end another's poll: the descriptor is readable from set() until clear().
class WakeEvent {
 public:
  [[nodiscard]] int descriptor() const { return event_.get(); }
  void set() const { eventfd_write(event_.get(), 1); }
  void clear() const {
    eventfd_t count = 0;
    eventfd_read(event_.get(), &count);
  }

 private:
  Descriptor event_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "an event descriptor"};
};

}  // namespace tandem
