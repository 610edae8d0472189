#include "common/os/signals.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "common/os/event.hpp"

namespace tandem {
namespace {

/// It is never destroyed, since a signal may come while the process exits.
const Event& stop_event() {
  static const Event* const event = new Event;
  return *event;
}

void handle(int signal, void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(signal, &action, nullptr);
}

bool is_first_process() { return getpid() == 1; }

void exit_by(int signal) { _exit(128 + signal); }

void note_stop_signal(int signal) {
  handle(signal, is_first_process() ? exit_by : SIG_DFL);
  request_stop();
}

}  // namespace

void ignore_write_signals() {
  for (const int signal : {SIGPIPE, SIGXFSZ}) handle(signal, SIG_IGN);
}

void obey_stop_signals() {
  if (!is_first_process()) return;
  for (const int signal : {SIGTERM, SIGINT}) handle(signal, exit_by);
}

void catch_stop_signals() {
  stop_event().clear();
  for (const int signal : {SIGTERM, SIGINT}) handle(signal, note_stop_signal);
}

void request_stop() { stop_event().set(); }

void wait_for_stop_request() {
  while (!is_readable(stop_event().descriptor(), std::chrono::hours(1))) continue;
}

void catch_interrupts(void (*handler)(int)) { handle(SIGINT, handler); }

void end_only_with(int parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) throw Error("the process that started this one is gone");
  for (const int signal : {SIGINT, SIGTERM}) handle(signal, SIG_IGN);
}

}  // namespace tandem
