#include "common/os/mapped_file.hpp"

#include <mutex>
#include <set>
#include <string>
#include <system_error>
#include <utility>

#include "common/os/file.hpp"
#include "common/os/memory.hpp"

namespace tandem {
namespace {

std::mutex paths_mutex;
std::set<std::string> all_paths;

}  // namespace

MappedFile::MappedFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code cause;
  size_ = std::filesystem::file_size(path_, cause);
  try {
    if (cause) throw FileError(path_, cause.message());
    if (size_ > 0) data_ = map_for_reading(OpenFile(path_, OpenFile::Mode::kRead).descriptor(), size_);
  } catch (const FileError& error) {
    throw Error(std::string("Cannot read ") + error.what() + ".");
  }
  if (text().starts_with("version https://git-lfs")) {
    throw Error(path_.string() + " is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.");
  }
  const std::scoped_lock lock(paths_mutex);
  all_paths.insert(path_);
}

std::vector<std::string> mapped_paths() {
  const std::scoped_lock lock(paths_mutex);
  return {all_paths.begin(), all_paths.end()};
}

std::span<const std::byte> MappedFile::slice(std::uint64_t offset, std::uint64_t bytes) const {
  if (offset > size_ || bytes > size_ - offset) throw_truncated(*this);
  return {data_.get() + offset, bytes};
}

void throw_truncated(const MappedFile& file) {
  throw Error(file.path().string() + " is truncated: its header needs more than the " + std::to_string(file.size()) +
              " bytes it has. Download it again.");
}

void throw_damaged(const std::filesystem::path& path, std::string_view problem) {
  throw Error(path.string() + " is damaged: " + std::string(problem) + ". Download it again.");
}

}  // namespace tandem
