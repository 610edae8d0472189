#pragma once

#include <fstream>
#include <mutex>
#include <string>

#include "common/error.hpp"

namespace tandem::api {

/// A file that gets one line for each request. Any thread may append.
class RequestLog {
 public:
  explicit RequestLog(const std::string& path) : file_(path, std::ios::app) {
    if (!file_) throw Error("cannot write to " + path + "; choose another --request-log-jsonl");
  }

  void append(const std::string& line) {
    const std::scoped_lock lock(mutex_);
    file_.clear();  // A disk that was full may have room again.
    file_ << line << '\n' << std::flush;
  }

 private:
  std::mutex mutex_;
  std::ofstream file_;
};

}  // namespace tandem::api
