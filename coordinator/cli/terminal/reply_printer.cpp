#include "coordinator/cli/terminal/reply_printer.hpp"

#include <cstdlib>
#include <string>

#include "common/error.hpp"
#include "common/os/terminal.hpp"

namespace tandem::cli {
namespace {

constexpr std::string_view kDim = "\033[2m";
constexpr std::string_view kRed = "\033[31m";
constexpr std::string_view kPlain = "\033[0m";

/// Puts U+FFFD for the C0 and C1 controls, but for tabs and line ends.
std::string without_controls(std::string_view text) {
  std::string shown;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const bool c1 = byte == 0xC2 && i + 1 < text.size() && static_cast<unsigned char>(text[i + 1]) < 0xA0;
    if (c1) ++i;
    if (c1 || (byte < ' ' && byte != '\n' && byte != '\t' && byte != '\r')) {
      shown += "\uFFFD";
    } else if (byte != '\r') {
      shown += text[i];
    }
  }
  return shown;
}

void print(std::FILE* stream, std::string_view text, std::string_view style) {
  const bool terminal = is_terminal(stream);
  std::string shown = terminal ? without_controls(text) : std::string(text);
  if (terminal && !style.empty() && std::getenv("NO_COLOR") == nullptr) shown.insert(0, style).append(kPlain);
  std::fwrite(shown.data(), 1, shown.size(), stream);
  std::fflush(stream);
}

}  // namespace

void ReplyPrinter::text(std::string_view piece) {
  write(stdout, piece);
  if (std::ferror(stdout) != 0) throw Error("cannot write to standard output");
}

void ReplyPrinter::end_line() {
  if (open_line_ != nullptr) print(open_line_, "\n", "");
  open_line_ = nullptr;
}

void ReplyPrinter::write(std::FILE* stream, std::string_view piece) {
  if (piece.empty()) return;
  if (stream != open_line_) end_line();
  print(stream, piece, stream == stderr ? kDim : "");
  open_line_ = piece.ends_with('\n') ? nullptr : stream;
}

void print_note(std::string_view text) { print(stderr, std::string(text) + "\n", kDim); }

void print_error(std::string_view text) { print(stderr, "tandem: " + std::string(text) + "\n", kRed); }

}  // namespace tandem::cli
