#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tandem {

/// A read-only mapping of a whole file. Copies share the mapping, so views stay valid while any copy lives.
class MappedFile {
 public:
  /// Throws Error for a file that is unreadable or only a Git LFS pointer.
  explicit MappedFile(std::filesystem::path path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::string_view text() const { return {reinterpret_cast<const char*>(data_.get()), size_}; }

  /// Takes any numbers that a header may hold, and throws Error if the file ends too early.
  [[nodiscard]] std::span<const std::byte> slice(std::uint64_t offset, std::uint64_t bytes) const;

 private:
  std::filesystem::path path_;
  std::shared_ptr<const std::byte> data_;
  std::size_t size_ = 0;
};

/// Every file that this process has mapped so far, sorted. In a worker, those are the model's.
std::vector<std::string> mapped_paths();

[[noreturn]] void throw_truncated(const MappedFile& file);

/// Throws Error for a file whose contents contradict its format.
[[noreturn]] void throw_damaged(const std::filesystem::path& path, std::string_view problem);

}  // namespace tandem
