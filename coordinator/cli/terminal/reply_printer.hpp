// What `chat` and `run` print. Only the answer goes to stdout.
#pragma once

#include <cstdio>
#include <string_view>

namespace tandem::cli {

/// Control characters never reach a terminal, so a reply cannot steer it. A pipe gets the exact bytes.
class ReplyPrinter {
 public:
  ReplyPrinter() = default;
  ReplyPrinter(const ReplyPrinter&) = delete;
  ReplyPrinter& operator=(const ReplyPrinter&) = delete;
  ~ReplyPrinter() { end_line(); }

  void reasoning(std::string_view piece) { write(stderr, piece); }
  /// Throws Error if nobody reads it any more.
  void text(std::string_view piece);
  void end_line();

 private:
  void write(std::FILE* stream, std::string_view piece);

  std::FILE* open_line_ = nullptr;  ///< The stream whose last line lacks its end.
};

/// Lines on stderr.
void print_note(std::string_view text);
void print_error(std::string_view text);

}  // namespace tandem::cli
