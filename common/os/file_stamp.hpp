#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace tandem {

/// Changes when a file is written to or replaced, but not when it is renamed or its permissions change.
struct FileStamp {
  std::uint64_t inode = 0;
  std::int64_t bytes = 0;
  std::int64_t modified_ns = 0;

  bool operator==(const FileStamp&) const = default;
};

/// Follows links. Nothing if the file cannot be reached.
std::optional<FileStamp> stamp_of(const std::filesystem::path& path);

}  // namespace tandem
