#include "coordinator/media/ffmpeg.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <sstream>

#include "common/error.hpp"
#include "coordinator/media/image.hpp"

namespace tandem::media {
namespace {

constexpr std::size_t kBufferBytes = 256UL << 10U;

/// Containers that hold their own data. Playlists and the like would have FFmpeg open the files and URLs they name.
constexpr const char* kContainers = "mov,matroska,avi,flv,mpeg,mpegts,ogg,gif";

std::filesystem::path find_program(const std::string& name) {
  const char* path = std::getenv("PATH");
  std::istringstream folders(path == nullptr ? "/usr/local/bin:/usr/bin" : path);
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::filesystem::path program = std::filesystem::path(folder) / name;
    if (!folder.empty() && ::access(program.c_str(), X_OK) == 0) return program;
  }
  throw Error(fmt::format("video needs FFmpeg, and {} is not on the server's PATH; install FFmpeg there", name));
}

void write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(descriptor, bytes.data(), bytes.size()));
    if (written < 0) throw Error("the server has no memory to hand it to FFmpeg");
    bytes.remove_prefix(written);
  }
}

/// The first line, without the "[mov @ 0x55...] " or the input's name that it begins with.
std::string first_complaint(int descriptor) {
  std::string text(200, '\0');
  text.resize(std::max<ssize_t>(::pread(descriptor, text.data(), text.size(), 0), 0));
  text.resize(std::min(text.find('\n'), text.size()));
  const std::size_t label = text.starts_with("file:") ? text.find(": ") : text.find("] ");
  return label == std::string::npos ? text : text.substr(label + 2);
}

}  // namespace

FfmpegRun::FfmpegRun(const std::string& program, std::string_view file, std::vector<std::string> before,
                     const std::vector<std::string>& after, Clock::time_point deadline)
    : input_(::memfd_create("video", MFD_CLOEXEC), "a file for FFmpeg"),
      errors_(::memfd_create("complaints", MFD_CLOEXEC), "a file for FFmpeg"),
      deadline_(deadline),
      buffer_(kBufferBytes) {
  const std::filesystem::path path = find_program(program);
  write_all(input_.get(), file);  // Not a pipe: an MP4's index may come after its frames.
  std::vector<std::string> arguments = std::move(before);
  arguments.insert(arguments.end(),
                   {"-v", "error", "-protocol_whitelist", "file", "-format_whitelist", kContainers, "-max_pixels",
                    std::to_string(kMaxSourcePixels), "-i", fmt::format("file:/proc/self/fd/{}", input_.get())});
  arguments.insert(arguments.end(), after.begin(), after.end());
  process_.emplace(path, Process::Options{.arguments = std::move(arguments),
                                          .inherited_descriptor = input_.get(),
                                          .capture_output = true,
                                          .error_descriptor = errors_.get()});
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
  pollfd output{.fd = process_->lifeline(), .events = POLLIN, .revents = 0};
  do {
    if (Clock::now() > deadline_) throw Error("FFmpeg takes too long over it; send a shorter or smaller video");
  } while (::poll(&output, 1, 100) <= 0);
  const ssize_t count = TEMP_FAILURE_RETRY(::read(output.fd, buffer_.data(), buffer_.size()));
  if (count > 0) {
    unread_ = {buffer_.data(), static_cast<std::size_t>(count)};
    return true;
  }
  const std::string ending = process_->reap();
  if (ending == "exited with code 0") return false;
  const std::string complaint = first_complaint(errors_.get());
  throw Error(fmt::format("FFmpeg failed ({}); send a whole MP4, MOV, WebM, MKV, AVI, FLV, MPEG, Ogg or GIF file",
                          complaint.empty() ? "it " + ending : complaint));
}

}  // namespace tandem::media
