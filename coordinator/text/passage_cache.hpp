#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/lru_cache.hpp"

namespace tandem {

/// The tokens of recent passages, which are the texts between added tokens. A client sends its whole conversation
/// with every turn, so nearly all of a long prompt's passages have been encoded before. Any thread may call it.
class PassageCache {
 public:
  /// A shorter passage is encoded about as fast as it is found.
  static constexpr std::size_t kMinTextBytes = 64;

  explicit PassageCache(std::size_t max_bytes) : max_bytes_(max_bytes), entries_(max_bytes) {}

  /// Appends the passage's tokens to `ids`, or returns false if they are not kept.
  bool recall(std::string_view text, std::vector<int>& ids);
  void remember(std::string_view text, std::span<const int> ids);

 private:
  struct Passage {
    std::string text;  ///< Compared on a hit, so that two texts with one hash never share tokens.
    std::vector<int> ids;
  };

  std::size_t max_bytes_;
  LruCache<std::size_t, std::shared_ptr<const Passage>> entries_;  ///< By the text's hash.
};

}  // namespace tandem
