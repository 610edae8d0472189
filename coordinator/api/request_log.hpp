#pragma once

#include <fstream>
#include <mutex>
#include <string>

#include "common/error.hpp"

namespace tandem::api {

/// A file that gets one line for each request. Any thread may append.
class RequestLog {
 public:
  RequestLog(const std::string& path, bool keeps_text) : keeps_text_(keeps_text), file_(path, std::ios::app) {
    if (!file_) throw Error("cannot write to " + path + "; choose another --request-log-jsonl");
  }

  [[nodiscard]] bool keeps_text() const { return keeps_text_; }

  void append(const std::string& line) {
    const std::scoped_lock lock(mutex_);
    file_.clear();  // A disk that was full may have room again.
    file_ << line << '\n' << std::flush;
  }

 private:
  bool keeps_text_;
  std::mutex mutex_;
  std::ofstream file_;
};

}  // namespace tandem::api
