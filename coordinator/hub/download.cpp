#include "coordinator/hub/download.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "coordinator/hub/checksum.hpp"
#include "coordinator/hub/terminal.hpp"

namespace tandem::hub {
namespace {

namespace fs = std::filesystem;

/// Opened for reading and appending, and created if need be. Failures are thrown as filesystem errors.
class OpenFile {
 public:
  explicit OpenFile(fs::path path)
      : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
    check(descriptor_);
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { close(descriptor_); }

  /// Fills the front of `buffer` and returns that part, which is empty at the file's end.
  std::string_view read_into(std::string& buffer) const {
    const ssize_t count = read(descriptor_, buffer.data(), buffer.size());
    check(count);
    return {buffer.data(), static_cast<std::size_t>(count)};
  }

  void append(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
      check(count);
      bytes.remove_prefix(count);
    }
  }

  void clear() const { check(ftruncate(descriptor_, 0)); }
  void sync() const { check(fsync(descriptor_)); }

  /// The lock lasts until the file is closed. On a file system without locks, the download goes on without one.
  void lock(const std::string& name) const {
    if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
    spdlog::info("waiting for another program that is downloading {}", name);
    check(flock(descriptor_, LOCK_EX));
  }

 private:
  void check(ssize_t result) const {
    if (result < 0) throw fs::filesystem_error("cannot use", path_, {errno, std::generic_category()});
  }

  fs::path path_;
  int descriptor_;
};

/// The beginning of a blob, on disk, with its hash so far.
class PartialBlob {
 public:
  PartialBlob(const fs::path& path, const File& file) : file_(file), disk_(path), checksum_(file) {
    if (fs::file_size(path) > file.size) disk_.clear();
    std::string buffer(1U << 20U, '\0');
    for (std::string_view bytes; !(bytes = disk_.read_into(buffer)).empty(); size_ += bytes.size()) {
      checksum_.add(bytes);
    }
  }

  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// `offset` is `size()`, or 0 to begin again.
  void write(std::uint64_t offset, std::string_view bytes) {
    if (offset != size_) {
      disk_.clear();
      checksum_ = Checksum(file_);
      size_ = 0;
    }
    if (size_ + bytes.size() > file_.size) throw Error("the hub sent more of " + file_.path + " than it announced");
    disk_.append(bytes);
    checksum_.add(bytes);
    size_ += bytes.size();
  }

  /// Whether the hash is right. It also syncs, so that a power cut cannot leave a damaged file under the final name.
  bool verify() {
    disk_.sync();
    return checksum_.finish() == file_.hash;
  }

 private:
  const File& file_;
  OpenFile disk_;
  Checksum checksum_;
  std::uint64_t size_ = 0;
};

void fetch_rest(const Client& client, const std::string& commit, const File& file, PartialBlob& blob) {
  Progress progress(file.path, blob.size(), file.size);
  client.fetch(commit, file.path, blob.size(), [&](std::uint64_t offset, std::string_view bytes) {
    blob.write(offset, bytes);
    progress.update(blob.size());
  });
  if (blob.size() < file.size) throw TransientError("the hub sent only part of " + file.path);
}

/// A try that gets further than those before it is followed at once by the next.
void fetch_with_retries(const Client& client, const std::string& commit, const File& file, PartialBlob& blob) {
  std::uint64_t furthest = blob.size();
  for (int failures = 0; blob.size() < file.size;) {
    try {
      fetch_rest(client, commit, file, blob);
    } catch (const TransientError& error) {
      failures = blob.size() > furthest ? 0 : failures + 1;
      furthest = std::max(furthest, blob.size());
      pause_or_give_up(error, failures);
    }
  }
}

}  // namespace

void download(const Client& client, const Cache& cache, const std::string& commit, const File& file) {
  const OpenFile lock(cache.lock(file));
  lock.lock(file.path);
  if (cache.has_blob(file)) return;

  const fs::path partial = cache.partial_blob(file);
  spdlog::info("{} {} ({})", fs::exists(partial) ? "resuming" : "downloading", file.path, format_bytes(file.size));
  PartialBlob blob(partial, file);
  fetch_with_retries(client, commit, file, blob);
  if (!blob.verify()) {
    fs::remove(partial);
    throw Error(file.path + " arrived with a wrong checksum and was deleted; start again to download it anew");
  }
  fs::rename(partial, cache.blob(file));
}

}  // namespace tandem::hub
