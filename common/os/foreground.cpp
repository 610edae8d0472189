#include "common/os/foreground.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <system_error>
#include <thread>

#include "common/error.hpp"
#include "common/os/argv.hpp"

namespace tandem {
namespace {

constexpr std::array kForegroundSignals{SIGINT, SIGQUIT, SIGTERM, SIGHUP};

std::atomic<int> signal_to_pass = 0;

/// The terminal has already sent SIGINT and SIGQUIT to the whole process group.
void note_signal(int signal) {
  if (signal == SIGTERM || signal == SIGHUP) signal_to_pass = signal;
}

/// While it lives, note_signal takes the signals. One that is ignored, as under nohup, stays so for the program too.
class SignalRelay {
 public:
  SignalRelay() {
    struct sigaction action = {};
    action.sa_handler = note_signal;
    action.sa_flags = SA_RESTART;
    for (std::size_t i = 0; i < earlier_.size(); ++i) {
      sigaction(kForegroundSignals[i], nullptr, &earlier_[i]);
      if (earlier_[i].sa_handler != SIG_IGN) sigaction(kForegroundSignals[i], &action, nullptr);
    }
  }
  SignalRelay(const SignalRelay&) = delete;
  SignalRelay& operator=(const SignalRelay&) = delete;
  ~SignalRelay() {
    for (std::size_t i = 0; i < earlier_.size(); ++i) sigaction(kForegroundSignals[i], &earlier_[i], nullptr);
  }

 private:
  std::array<struct sigaction, kForegroundSignals.size()> earlier_{};
};

pid_t spawn(const ForegroundRun& run) {
  std::vector<std::string> words{run.program};
  words.insert(words.end(), run.arguments.begin(), run.arguments.end());
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) variables.emplace_back(*entry);
  for (const auto& [name, value] : run.environment) {
    const std::string start = name + "=";
    std::erase_if(variables, [&](const std::string& entry) { return entry.starts_with(start); });
    variables.push_back(start + value);
  }

  // The signals of ignore_write_signals() would stay ignored, and change how the program's own pipelines end.
  sigset_t defaults;
  sigemptyset(&defaults);
  for (const int signal : {SIGPIPE, SIGXFSZ}) sigaddset(&defaults, signal);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &defaults);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
  pid_t pid = 0;
  const int failure = posix_spawn(&pid, run.program.c_str(), nullptr, &attributes, null_terminated(words).data(),
                                  null_terminated(variables).data());
  posix_spawnattr_destroy(&attributes);
  if (failure != 0) throw Error("cannot run " + words.front() + ": " + std::generic_category().message(failure));
  return pid;
}

}  // namespace

int run_in_foreground(const ForegroundRun& run) {
  const SignalRelay relay;
  const pid_t pid = spawn(run);
  int status = 0;
  for (bool told = false; waitpid(pid, &status, WNOHANG) == 0;) {
    if (const int signal = signal_to_pass.exchange(0); signal != 0) kill(pid, signal);
    if (run.cancelled() && !std::exchange(told, true)) kill(pid, SIGTERM);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace tandem
