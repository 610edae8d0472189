#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace tandem::cli {

/// Reads messages from standard input. On a terminal it has a prompt, editing keys and a history, and a paste of
/// several lines stays one message. Elsewhere a message is a line.
class LineEditor {
 public:
  /// `cancelled` is asked several times a second while it waits.
  explicit LineEditor(std::function<bool()> cancelled);
  ~LineEditor();

  /// Nothing at the end of the input. Being cancelled gives an empty message on a terminal, and nothing elsewhere.
  std::optional<std::string> read();

 private:
  class Terminal;

  std::optional<std::string> read_line(bool continued);

  std::function<bool()> cancelled_;
  std::unique_ptr<Terminal> terminal_;
};

}  // namespace tandem::cli
