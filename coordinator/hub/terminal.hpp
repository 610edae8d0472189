// What a download shows to the person who waits for it.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace tandem::hub {

/// Such as "16.8 GB".
std::string format_bytes(std::uint64_t bytes);

/// Whether a question can be seen and answered.
bool has_terminal();
/// Asks until the answer is yes (also an empty line) or no (also the end of input).
bool confirm(const std::string& question);

/// One line that is redrawn on a terminal, and otherwise a log line now and then.
class Progress {
 public:
  Progress(std::string name, std::uint64_t done, std::uint64_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void update(std::uint64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  std::string name_;
  std::uint64_t first_;
  std::uint64_t total_;
  bool redraws_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point shown_ = started_;
};

}  // namespace tandem::hub
