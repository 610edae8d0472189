#include "common/os/process.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "common/error.hpp"

namespace tandem {
namespace {

constexpr int kExecFailed = 127;
constexpr int kDescriptorsToSweep = 4096;

[[noreturn]] void throw_system_error(const std::string& action) {
  throw Error(fmt::format("cannot {}: {}", action, std::generic_category().message(errno)));
}

/// Runs between fork and exec, where only async-signal-safe calls are allowed.
[[noreturn]] void become(char* const* argv, const Process::Options& options, int lifeline) {
  // Asio's sockets are not close-on-exec, and a child that kept one would hold a client's connection open.
  for (int descriptor = STDERR_FILENO + 1; descriptor < kDescriptorsToSweep; ++descriptor) {
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  }
  fcntl(lifeline, F_SETFD, 0);
  if (options.inherited_descriptor >= 0) fcntl(options.inherited_descriptor, F_SETFD, 0);
  if (options.capture_output) dup2(lifeline, STDOUT_FILENO);
  if (options.error_descriptor >= 0) dup2(options.error_descriptor, STDERR_FILENO);
  execv(argv[0], argv);
  _exit(kExecFailed);
}

bool readable(int descriptor, std::chrono::milliseconds patience) {
  pollfd item{.fd = descriptor, .events = POLLIN, .revents = 0};
  return TEMP_FAILURE_RETRY(poll(&item, 1, static_cast<int>(patience.count()))) > 0;
}

}  // namespace

Descriptor::Descriptor(int number, const char* what) : number_(number) {
  if (number < 0) throw_system_error(std::string("create ") + what);
}

Descriptor::~Descriptor() { close(number_); }

Process::Process(const std::filesystem::path& program, const Options& options) {
  if (access(program.c_str(), X_OK) != 0) throw_system_error("run " + program.string());
  std::vector<std::string> words = options.arguments;
  words.insert(words.begin(), program.string());
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  std::array<int, 2> ends{-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  lifeline_.emplace(ends[0], "a socket pair");
  const Descriptor child_end(ends[1], "a socket pair");
  pid_ = fork();
  if (pid_ < 0) throw_system_error("start " + program.string());
  if (pid_ == 0) become(argv.data(), options, child_end.get());
}

Process::~Process() { reap(); }

bool Process::has_exited() const {
  char byte = 0;
  return recv(lifeline(), &byte, 1, MSG_PEEK | MSG_DONTWAIT) == 0;
}

std::optional<std::string> Process::read_output(std::chrono::milliseconds patience) const {
  std::string output;
  std::array<char, 4096> buffer{};
  while (readable(lifeline(), patience)) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(lifeline(), buffer.data(), buffer.size()));
    if (count <= 0) return output;
    output.append(buffer.data(), count);
  }
  return std::nullopt;
}

void Process::kill() const {
  if (!wait_status_) ::kill(pid_, SIGKILL);
}

std::string Process::reap() {
  if (!wait_status_) {
    kill();
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
    wait_status_ = status;
  }
  const int status = *wait_status_;
  if (!WIFSIGNALED(status)) return fmt::format("exited with code {}", WEXITSTATUS(status));
  const char* hint = WTERMSIG(status) == SIGKILL ? ", which the system sends when it runs out of memory" : "";
  return fmt::format("was ended by signal {}{}", WTERMSIG(status), hint);
}

}  // namespace tandem
