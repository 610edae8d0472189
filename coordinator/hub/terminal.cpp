#include "coordinator/hub/terminal.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <iostream>
#include <utility>

#include "common/ascii.hpp"
#include "common/os/terminal.hpp"

namespace tandem::hub {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kClearLine = "\r\x1B[K";

}  // namespace

std::string format_bytes(std::uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size >= 1e9) return fmt::format("{:.1f} GB", size / 1e9);
  return size >= 1e6 ? fmt::format("{:.1f} MB", size / 1e6) : fmt::format("{:.1f} kB", size / 1e3);
}

bool has_terminal() { return is_terminal(stdin) && is_terminal(stderr); }

bool confirm(const std::string& question) {
  for (std::string line; std::cerr << question << " [Y/n] ", std::getline(std::cin, line);) {
    const std::string answer = to_upper(line);
    if (answer.empty() || answer == "Y" || answer == "YES") return true;
    if (answer == "N" || answer == "NO") return false;
  }
  return false;
}

Progress::Progress(std::string name, std::uint64_t done, std::uint64_t total)
    : name_(std::move(name)), first_(done), total_(total), redraws_(is_terminal(stderr)) {}

Progress::~Progress() {
  if (redraws_) std::cerr << kClearLine;
}

void Progress::update(std::uint64_t done) {
  const Clock::time_point now = Clock::now();
  first_ = std::min(first_, done);
  if (now - shown_ < (redraws_ ? 200ms : 10s) || done == first_) return;
  shown_ = now;
  const double rate = static_cast<double>(done - first_) / std::chrono::duration<double>(now - started_).count();
  const auto seconds_left = static_cast<std::int64_t>(static_cast<double>(total_ - done) / rate);
  const std::string state = fmt::format("{}% of {}, {:.1f} MB/s, {}:{:02} left", 100 * done / total_,
                                        format_bytes(total_), rate / 1e6, seconds_left / 60, seconds_left % 60);
  if (redraws_) {
    std::cerr << kClearLine << state;  // Without the name, since a line that wraps cannot be redrawn.
  } else {
    spdlog::info("{}: {}", name_, state);
  }
}

}  // namespace tandem::hub
