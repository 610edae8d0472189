// Turns a client's text file or PDF into text.
#pragma once

#include <cstdint>
#include <memory>
#include <semaphore>
#include <string>
#include <string_view>
#include <utility>

#include "common/lru_cache.hpp"
#include "coordinator/media/deadline.hpp"

namespace tandem::media {

/// Takes UTF-8, or UTF-16 with a byte-order mark. Gives UTF-8 without a mark or carriage returns. Throws Error.
std::string decode_text_file(std::string_view file);

/// Remembers the latest PDFs, as clients send their whole history with each turn. Threads may share one.
class DocumentReader {
 public:
  /// `source` is a data URL or bare base64. Throws Error, whose text calls the file "it".
  std::shared_ptr<const std::string> read(std::string_view source, const Deadline& deadline);

 private:
  static constexpr std::size_t kCacheBytes = 64UL << 20U;
  static constexpr std::size_t kCachedFiles = 4096;

  LruCache<std::pair<std::uint64_t, std::uint64_t>, std::shared_ptr<const std::string>> texts_{kCacheBytes,
                                                                                               kCachedFiles};
  std::counting_semaphore<> converters_{8};
};

}  // namespace tandem::media
