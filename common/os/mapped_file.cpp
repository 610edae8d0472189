#include "common/os/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

#include "common/error.hpp"

namespace tandem {
namespace {

[[noreturn]] void throw_unreadable(const std::filesystem::path& path, std::error_code cause) {
  throw Error("Cannot read " + path.string() + ": " + cause.message() + ".");
}

std::shared_ptr<const std::byte> map(const std::filesystem::path& path, std::size_t size) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw_unreadable(path, {errno, std::generic_category()});
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  const std::error_code cause(errno, std::generic_category());
  ::close(descriptor);
  if (address == MAP_FAILED) throw_unreadable(path, cause);
  return {static_cast<std::byte*>(address), [size](std::byte* data) { ::munmap(data, size); }};
}

}  // namespace

MappedFile::MappedFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code cause;
  size_ = std::filesystem::file_size(path_, cause);
  if (cause) throw_unreadable(path_, cause);
  if (size_ > 0) data_ = map(path_, size_);
  if (text().starts_with("version https://git-lfs")) {
    throw Error(path_.string() + " is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.");
  }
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
