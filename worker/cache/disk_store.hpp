// One rank's files in the cache folder. docs/prefix-cache.md describes the format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <vector>

#include "common/os/file.hpp"
#include "proto/messages.hpp"

namespace tandem::worker {

/// A file could not be written, or cannot be trusted. It costs a cache entry and nothing more.
using DiskError = FileError;

class DiskStore {
 public:
  /// Raise it with any change to the files, or to the layout or meaning of a page or a state on any backend.
  static constexpr std::uint32_t kVersion = 1;

  /// `key` stands for all that the pages' contents depend on. Throws Error if the folder cannot be used.
  DiskStore(const std::filesystem::path& root, std::uint64_t key, int rank, std::size_t page_bytes);

  /// Lists the entries with a sound header. Logs and deletes the others, and what a killed writer left.
  [[nodiscard]] std::vector<proto::DiskEntry> scan() const;

  /// These two throw DiskError. `page(i)` gives the bytes of the entry's page i.
  void write(const proto::DiskEntry& entry, int pages, const std::function<const std::byte*(int)>& page) const;
  /// Calls `take(i)` with page i in `buffer`. The pages are sound only if it returns. A state may have been
  /// written with another appendix (state_pages.hpp): pages that it lacks are zeros, and further ones are left out.
  void read(const proto::DiskEntry& entry, int pages, std::byte* buffer, const std::function<void(int)>& take) const;
  void erase(const proto::DiskEntry& entry) const;

 private:
  struct Header;

  [[nodiscard]] std::filesystem::path path_of(const proto::DiskEntry& entry) const;
  /// Returns the header, and fills `entry` from it.
  Header read_header(const OpenFile& file, proto::DiskEntry& entry) const;

  std::filesystem::path folder_;
  std::uint64_t key_;
  int rank_;
  std::size_t page_bytes_;
};

}  // namespace tandem::worker
