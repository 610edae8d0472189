// Child processes and file descriptors that clean up after themselves.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tandem {

class Descriptor {
 public:
  /// Takes the result of a system call, and throws Error about `what` if that failed.
  Descriptor(int number, const char* what);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  [[nodiscard]] int get() const { return number_; }

 private:
  int number_;
};

class Process {
 public:
  struct Options {
    std::vector<std::string> arguments;
    int inherited_descriptor = -1;  ///< Stays open in the child, under the same number.
    bool capture_output = false;    ///< Keep its standard output for read_output().
    int error_descriptor = -1;      ///< Becomes its standard error.
  };

  Process(const std::filesystem::path& program, const Options& options);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  [[nodiscard]] pid_t pid() const { return pid_; }
  /// Becomes readable when the child exits or writes captured output.
  [[nodiscard]] int lifeline() const { return lifeline_->get(); }
  [[nodiscard]] bool has_exited() const;

  /// Everything that the child writes until it exits, or nothing if it stays silent for `patience`.
  [[nodiscard]] std::optional<std::string> read_output(std::chrono::milliseconds patience) const;
  /// Sends SIGKILL and does not wait.
  void kill() const;
  /// Kills the child unless it has exited, waits for it, and says how it ended, such as "exited with code 1".
  std::string reap();

 private:
  std::optional<Descriptor> lifeline_;  ///< A socket whose other end only the child holds.
  pid_t pid_ = -1;
  std::optional<int> wait_status_;
};

}  // namespace tandem
