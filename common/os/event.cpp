#include "common/os/event.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>

namespace tandem {

Event::Event() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "an event descriptor") {}

void Event::set() const { eventfd_write(descriptor(), 1); }

void Event::clear() const {
  eventfd_t count = 0;
  eventfd_read(descriptor(), &count);
}

bool is_readable(int descriptor, std::chrono::milliseconds patience) {
  pollfd item{.fd = descriptor, .events = POLLIN, .revents = 0};
  return TEMP_FAILURE_RETRY(poll(&item, 1, static_cast<int>(patience.count()))) > 0;
}

}  // namespace tandem
