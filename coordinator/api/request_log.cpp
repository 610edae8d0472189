#include "coordinator/api/request_log.hpp"

#include <spdlog/spdlog.h>

#include <memory>

#include "common/os/file.hpp"

namespace tandem::api {
namespace {

constexpr std::size_t kMaxUnwrittenLogBytes = 64UL << 20U;

BackgroundWriter::Write appender(const std::string& path, bool is_private) {
  using enum OpenFile::Mode;
  std::shared_ptr<OpenFile> file;
  try {
    file = std::make_shared<OpenFile>(path, is_private ? kPrivateLog : kLog);
  } catch (const FileError& error) {
    throw Error(fmt::format("cannot write to {}; choose another --request-log-jsonl", error.what()));
  }
  return [file, failing = std::make_shared<bool>()](const std::string& line, std::size_t dropped) {
    if (dropped > 0) spdlog::warn("The request log lacks {} lines, since its disk is too slow", dropped);
    try {
      file->append_whole(line);
      *failing = false;
    } catch (const FileError& error) {
      if (!*failing) spdlog::warn("The request log loses lines until it can be written again: {}", error.what());
      *failing = true;
    }
  };
}

}  // namespace

RequestLog::RequestLog(const std::string& path, bool keeps_text)
    : keeps_text_(keeps_text), writer_(appender(path, keeps_text), kMaxUnwrittenLogBytes) {}

}  // namespace tandem::api
