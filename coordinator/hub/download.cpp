#include "coordinator/hub/download.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/os/file.hpp"
#include "coordinator/hub/checksum.hpp"
#include "coordinator/hub/terminal.hpp"

namespace tandem::hub {
namespace {

namespace fs = std::filesystem;

/// The beginning of a blob, on disk, with its hash so far.
class PartialBlob {
 public:
  PartialBlob(const fs::path& path, const File& file)
      : file_(file), disk_(path, OpenFile::Mode::kAppend), checksum_(file) {
    if (fs::file_size(path) > file.size) disk_.truncate(0);
    std::string buffer(1U << 20U, '\0');
    for (std::string_view bytes; !(bytes = disk_.read_some(buffer)).empty(); size_ += bytes.size()) {
      checksum_.add(bytes);
    }
  }

  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// `offset` is `size()`, or 0 to begin again.
  void write(std::uint64_t offset, std::string_view bytes) {
    if (offset != size_) {
      disk_.truncate(0);
      checksum_ = Checksum(file_);
      size_ = 0;
    }
    if (size_ + bytes.size() > file_.size) throw Error("the hub sent more of " + file_.path + " than it announced");
    disk_.write(bytes);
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
  const OpenFile lock(cache.lock(file), OpenFile::Mode::kAppend);
  if (!lock.try_lock()) {
    spdlog::info("waiting for another program that is downloading {}", file.path);
    lock.lock();
  }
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
