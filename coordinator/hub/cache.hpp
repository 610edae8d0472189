#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "coordinator/hub/repository.hpp"

namespace tandem::hub {

/// One repository in the cache that `huggingface_hub` keeps, so that each uses what the other downloaded:
///
///     models--OWNER--REPO/blobs/HASH              a checked file; HASH.incomplete while it downloads
///     models--OWNER--REPO/snapshots/COMMIT/PATH   a relative link to its blob
///     models--OWNER--REPO/refs/main               the newest COMMIT
///     .locks/models--OWNER--REPO/HASH.lock        held by whoever downloads the blob
class Cache {
 public:
  Cache(const std::filesystem::path& root, std::string repository);

  [[nodiscard]] std::filesystem::path blob(const File& file) const { return folder_ / "blobs" / file.hash; }
  [[nodiscard]] std::filesystem::path partial_blob(const File& file) const { return blob(file) += ".incomplete"; }
  [[nodiscard]] std::filesystem::path lock(const File& file) const { return locks_ / (file.hash + ".lock"); }
  /// What `open_model` takes for the files that `select_files` chose: a GGUF's first part, or the folder.
  [[nodiscard]] std::filesystem::path model_path(const Snapshot& chosen) const;

  [[nodiscard]] bool has_blob(const File& file) const;
  /// Those that have neither a blob nor, as in a cache that was copied without its links, a file in the snapshot.
  [[nodiscard]] std::vector<File> missing_files(const Snapshot& snapshot) const;
  /// What is left to download of the missing files.
  [[nodiscard]] std::uint64_t missing_bytes(std::span<const File> missing) const;
  /// Creates the folders for downloads. Throws Error if the disk has no room for `bytes` more.
  void prepare(std::uint64_t bytes) const;

  /// Links the snapshot's files to their blobs and makes it the newest. It writes nothing if that is so already.
  void publish(const Snapshot& snapshot) const;
  /// Newest first, with the files that are present, and without their hashes.
  [[nodiscard]] std::vector<Snapshot> snapshots() const;

 private:
  [[nodiscard]] std::string main_commit() const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace tandem::hub
