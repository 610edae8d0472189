#include "coordinator/cli/terminal/stop_request.hpp"

#include <semaphore.h>

#include <cerrno>
#include <csignal>

namespace tandem::cli {
namespace {

/// A POSIX semaphore, because a signal handler may post to one.
sem_t& stop_requests() {
  static sem_t semaphore;
  return semaphore;
}

}  // namespace

void catch_stop_signals() {
  ::sem_init(&stop_requests(), 0, 0);
  struct sigaction action = {};
  action.sa_handler = [](int /*signal*/) { request_stop(); };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  ::sigaction(SIGTERM, &action, nullptr);
  ::sigaction(SIGINT, &action, nullptr);
}

void request_stop() { ::sem_post(&stop_requests()); }

void wait_for_stop_request() {
  while (::sem_wait(&stop_requests()) != 0 && errno == EINTR) {
  }
}

}  // namespace tandem::cli
