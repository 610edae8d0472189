#pragma once

#include <string>

#include "common/background_writer.hpp"

namespace tandem::api {

/// A file that gets one whole line for each request. If it keeps text, only its owner may read it.
class RequestLog {
 public:
  /// Throws Error.
  RequestLog(const std::string& path, bool keeps_text);

  [[nodiscard]] bool keeps_text() const { return keeps_text_; }
  /// Any thread may call it, and it does not wait for the disk.
  void append(std::string line) { writer_.add(std::move(line += '\n')); }

 private:
  bool keeps_text_;
  BackgroundWriter writer_;
};

}  // namespace tandem::api
