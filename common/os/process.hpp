// This process, and child processes that end with their objects.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/os/file.hpp"

namespace tandem {

int process_id();
std::filesystem::path own_program();

/// The program of that name on the PATH, or an empty path.
std::filesystem::path find_program(const std::string& name);

/// Runs `program` in place of this one. Throws Error if it cannot.
[[noreturn]] void replace_process(const std::filesystem::path& program, std::vector<std::string> arguments);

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

  [[nodiscard]] int pid() const { return pid_; }
  /// Becomes readable when the child exits or writes captured output.
  [[nodiscard]] int lifeline() const { return lifeline_->get(); }
  [[nodiscard]] bool has_exited() const;

  /// Its next output, in the front of `buffer`. That is empty at the end, and nothing if it is silent for `patience`.
  std::optional<std::string_view> read_some(std::span<char> buffer, std::chrono::milliseconds patience) const;
  /// Everything that the child writes until it exits, or nothing if it stays silent for `patience`.
  [[nodiscard]] std::optional<std::string> read_output(std::chrono::milliseconds patience) const;
  /// Sends SIGKILL and does not wait.
  void kill() const;
  /// Kills the child unless it has exited, waits for it, and says how it ended, such as "exited with code 1".
  std::string reap();

 private:
  std::optional<Descriptor> lifeline_;  ///< A socket whose other end only the child holds.
  int pid_ = -1;
  std::optional<int> wait_status_;
};

}  // namespace tandem
