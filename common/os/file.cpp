#include "common/os/file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace tandem {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

template <typename Result>
Result checked(Result result, const std::filesystem::path& path) {
  if (result < 0) throw FileError(path, last_error());
  return result;
}

int open_descriptor(const std::filesystem::path& path, OpenFile::Mode mode) {
  using enum OpenFile::Mode;
  if (mode == kInMemory) return memfd_create(path.c_str(), MFD_CLOEXEC);
  const int flags = mode == kRead            ? O_RDONLY
                    : mode == kCreatePrivate ? O_WRONLY | O_CREAT | O_EXCL
                                             : (mode == kAppend ? O_RDWR : O_WRONLY) | O_CREAT | O_APPEND;
  return open(path.c_str(), flags | O_CLOEXEC, mode == kCreatePrivate || mode == kPrivateLog ? 0600 : 0666);
}

struct stat status_of(const OpenFile& file) {
  struct stat status{};
  checked(fstat(file.descriptor(), &status), file.path());
  return status;
}

}  // namespace

void throw_system_error(const std::string& action) { throw Error("cannot " + action + ": " + last_error()); }

Descriptor::Descriptor(int number, const char* what) : number_(number) {
  if (number < 0) throw_system_error(std::string("create ") + what);
}

Descriptor::~Descriptor() { close(number_); }

void hide_from_children(int descriptor) { fcntl(descriptor, F_SETFD, FD_CLOEXEC); }

OpenFile::OpenFile(std::filesystem::path path, Mode mode)
    : path_(std::move(path)), descriptor_(checked(open_descriptor(path_, mode), path_), "a file") {
  if (mode != Mode::kPrivateLog) return;
  const struct stat status = status_of(*this);
  // A file of another user's, such as a service manager's, stays as that user wants it.
  if (S_ISREG(status.st_mode) && status.st_uid == geteuid()) fchmod(descriptor(), status.st_mode & S_IRWXU);
}

std::string OpenFile::inherited_path() const { return "/proc/self/fd/" + std::to_string(descriptor()); }

std::uint64_t OpenFile::size() const { return status_of(*this).st_size; }

std::string_view OpenFile::read_some(std::span<char> buffer) const {
  const ssize_t count = TEMP_FAILURE_RETRY(::read(descriptor(), buffer.data(), buffer.size()));
  return {buffer.data(), static_cast<std::size_t>(checked(count, path_))};
}

void OpenFile::read(void* to, std::size_t bytes) const {
  for (std::span rest(static_cast<char*>(to), bytes); !rest.empty();) {
    const std::size_t count = read_some(rest).size();
    if (count == 0) throw FileError(path_, "it is cut short");
    rest = rest.subspan(count);
  }
}

void OpenFile::rewind() const { checked(lseek(descriptor(), 0, SEEK_SET), path_); }

void OpenFile::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    bytes.remove_prefix(checked(TEMP_FAILURE_RETRY(::write(descriptor(), bytes.data(), bytes.size())), path_));
  }
}

void OpenFile::append_whole(std::string_view bytes) const {
  const std::uint64_t before = size();
  try {
    write(bytes);
  } catch (const FileError&) {
    if (size() > before) truncate(before);
    throw;
  }
}

void OpenFile::truncate(std::uint64_t bytes) const {
  checked(ftruncate(descriptor(), static_cast<off_t>(bytes)), path_);
}

void OpenFile::sync() const { checked(fsync(descriptor()), path_); }

bool OpenFile::try_lock() const { return flock(descriptor(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

void OpenFile::lock() const { checked(TEMP_FAILURE_RETRY(flock(descriptor(), LOCK_EX)), path_); }

void make_private_folder(const std::filesystem::path& folder) {
  std::error_code ignored;  // mkdir() reports it.
  std::filesystem::create_directories(folder.parent_path(), ignored);
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) throw FileError(folder, last_error());
  struct stat status{};
  checked(lstat(folder.c_str(), &status), folder);
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || chmod(folder.c_str(), S_IRWXU) != 0) {
    throw FileError(folder, "it is not a folder of this user's");
  }
}

}  // namespace tandem
