#include "coordinator/media/tool_run.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "common/error.hpp"

namespace tandem::media {
namespace {

constexpr std::size_t kBufferBytes = 256UL << 10U;

/// The first line, without the "[mov @ 0x55...] " or the input's name that it begins with.
std::string first_complaint(const OpenFile& errors) {
  std::array<char, 200> buffer{};
  errors.rewind();
  std::string text(errors.read_some(buffer));
  text.resize(std::min(text.find('\n'), text.size()));
  const std::size_t label = text.starts_with("file:") ? text.find(": ") : text.find("] ");
  return label == std::string::npos ? text : text.substr(label + 2);
}

}  // namespace

ToolRun::ToolRun(const Tool& tool, std::string_view file, const Deadline& deadline)
    : if_failed_(tool.if_failed),
      input_("input", OpenFile::Mode::kInMemory),
      errors_("complaints", OpenFile::Mode::kInMemory),
      deadline_(deadline),
      buffer_(kBufferBytes) {
  const std::filesystem::path path = find_program(tool.program);
  if (path.empty()) throw Error(tool.if_missing);
  deadline.check();
  input_.write(file);  // Not a pipe: the index of an MP4 or a PDF comes last.
  process_.emplace(path, Process::Options{.arguments = tool.arguments(input_.inherited_path()),
                                          .inherited_descriptor = input_.descriptor(),
                                          .capture_output = true,
                                          .error_descriptor = errors_.descriptor()});
}

std::string ToolRun::read_rest(std::size_t max_bytes) {
  std::string rest;
  while (!unread_.empty() || refill()) {
    rest += std::exchange(unread_, {});
    if (rest.size() > max_bytes)
      throw Error(fmt::format("it unpacks to over {} MiB; send a smaller file", max_bytes >> 20U));
  }
  return rest;
}

std::optional<std::string> ToolRun::read_line() {
  std::string line;
  while (!unread_.empty() || refill()) {
    const std::size_t end = unread_.find('\n');
    line += unread_.substr(0, end);
    unread_.remove_prefix(end == std::string_view::npos ? unread_.size() : end + 1);
    if (end != std::string_view::npos) return line;
  }
  return std::nullopt;
}

void ToolRun::read(std::span<std::uint8_t> bytes) {
  while (!bytes.empty()) {
    if (unread_.empty() && !refill()) throw Error("its decoder's output ends inside a frame");
    const std::size_t copied = unread_.copy(reinterpret_cast<char*>(bytes.data()), bytes.size());
    unread_.remove_prefix(copied);
    bytes = bytes.subspan(copied);
  }
}

bool ToolRun::refill() {
  std::optional<std::string_view> output;
  do {
    deadline_.check();
    output = process_->read_some(buffer_, std::chrono::milliseconds(100));
  } while (!output);
  unread_ = *output;
  if (!unread_.empty()) return true;
  const std::string ending = process_->reap();
  if (ending == "exited with code 0") return false;
  const std::string complaint = first_complaint(errors_);
  throw Error(fmt::format(fmt::runtime(if_failed_), complaint.empty() ? "it " + ending : complaint));
}

}  // namespace tandem::media
