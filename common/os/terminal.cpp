#include "common/os/terminal.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "common/os/event.hpp"

namespace tandem {

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) == 1; }

bool input_is_piped() {
  struct stat status = {};
  return fstat(STDIN_FILENO, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISREG(status.st_mode));
}

bool has_input_within(std::chrono::milliseconds patience) { return is_readable(STDIN_FILENO, patience); }

std::optional<char> read_input_byte() {
  char byte = 0;
  return read(STDIN_FILENO, &byte, 1) == 1 ? std::optional(byte) : std::nullopt;
}

void write_to_stderr(std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(STDERR_FILENO, text.data(), text.size()));
    if (written < 0) return;
    text.remove_prefix(written);
  }
}

}  // namespace tandem
