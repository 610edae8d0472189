#include "common/os/process.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <sstream>

#include "common/os/argv.hpp"
#include "common/os/environment.hpp"
#include "common/os/event.hpp"

namespace tandem {
namespace {

constexpr int kExecFailed = 127;
constexpr int kDescriptorsToSweep = 4096;

/// Puts the program before its arguments, and points into them.
std::vector<char*> to_argv(const std::filesystem::path& program, std::vector<std::string>& arguments) {
  arguments.insert(arguments.begin(), program.string());
  return null_terminated(arguments);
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

}  // namespace

int process_id() { return getpid(); }

std::filesystem::path own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::filesystem::path find_program(const std::string& name) {
  std::istringstream folders(environment({"PATH"}, "/usr/local/bin:/usr/bin"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::filesystem::path program = std::filesystem::path(folder) / name;
    if (!folder.empty() && access(program.c_str(), X_OK) == 0 && !is_directory(program)) return program;
  }
  return {};
}

void replace_process(const std::filesystem::path& program, std::vector<std::string> arguments) {
  execv(program.c_str(), to_argv(program, arguments).data());
  throw_system_error("run " + program.string());
}

Process::Process(const std::filesystem::path& program, const Options& options) {
  if (access(program.c_str(), X_OK) != 0) throw_system_error("run " + program.string());
  std::vector<std::string> words = options.arguments;
  const std::vector<char*> argv = to_argv(program, words);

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

std::optional<std::string_view> Process::read_some(std::span<char> buffer, std::chrono::milliseconds patience) const {
  if (!is_readable(lifeline(), patience)) return std::nullopt;
  const ssize_t count = TEMP_FAILURE_RETRY(read(lifeline(), buffer.data(), buffer.size()));
  return std::string_view(buffer.data(), std::max<ssize_t>(count, 0));
}

std::optional<std::string> Process::read_output(std::chrono::milliseconds patience) const {
  std::string output;
  std::array<char, 4096> buffer{};
  while (const std::optional<std::string_view> piece = read_some(buffer, patience)) {
    if (piece->empty()) return output;
    output += *piece;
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
