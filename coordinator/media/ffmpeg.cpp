#include "coordinator/media/ffmpeg.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "common/error.hpp"
#include "coordinator/media/image.hpp"

namespace tandem::media {
namespace {

constexpr std::size_t kBufferBytes = 256UL << 10U;

/// Containers that hold their own data. Playlists and the like would have FFmpeg open the files and URLs they name.
constexpr const char* kContainers = "mov,matroska,avi,flv,mpeg,mpegts,ogg,gif";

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

FfmpegRun::FfmpegRun(const std::string& program, std::string_view file, std::vector<std::string> before,
                     const std::vector<std::string>& after, const Deadline& deadline)
    : input_("video", OpenFile::Mode::kInMemory),
      errors_("complaints", OpenFile::Mode::kInMemory),
      deadline_(deadline),
      buffer_(kBufferBytes) {
  const std::filesystem::path path = find_program(program);
  if (path.empty()) {
    throw Error(fmt::format("video needs FFmpeg, and {} is not on the server's PATH; install FFmpeg there", program));
  }
  input_.write(file);  // Not a pipe: an MP4's index may come after its frames.
  std::vector<std::string> arguments = std::move(before);
  arguments.insert(arguments.end(),
                   {"-v", "error", "-protocol_whitelist", "file", "-format_whitelist", kContainers, "-max_pixels",
                    std::to_string(kMaxSourcePixels), "-i", "file:" + input_.inherited_path()});
  arguments.insert(arguments.end(), after.begin(), after.end());
  process_.emplace(path, Process::Options{.arguments = std::move(arguments),
                                          .inherited_descriptor = input_.descriptor(),
                                          .capture_output = true,
                                          .error_descriptor = errors_.descriptor()});
}

std::optional<std::string> FfmpegRun::read_line() {
  std::string line;
  while (!unread_.empty() || refill()) {
    const std::size_t end = unread_.find('\n');
    line += unread_.substr(0, end);
    unread_.remove_prefix(end == std::string_view::npos ? unread_.size() : end + 1);
    if (end != std::string_view::npos) return line;
  }
  return std::nullopt;
}

void FfmpegRun::read(std::span<std::uint8_t> bytes) {
  while (!bytes.empty()) {
    if (unread_.empty() && !refill()) throw Error("FFmpeg's output ends inside a frame");
    const std::size_t copied = unread_.copy(reinterpret_cast<char*>(bytes.data()), bytes.size());
    unread_.remove_prefix(copied);
    bytes = bytes.subspan(copied);
  }
}

bool FfmpegRun::refill() {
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
  throw Error(fmt::format("FFmpeg failed ({}); send a whole MP4, MOV, WebM, MKV, AVI, FLV, MPEG, Ogg or GIF file",
                          complaint.empty() ? "it " + ending : complaint));
}

}  // namespace tandem::media
