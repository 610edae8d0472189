#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <vector>

namespace tandem::media {

using Clock = std::chrono::steady_clock;

/// The reference scales any picture down to this many.
inline constexpr int kMostPictureTokens = 16384;

struct FetchRules {
  bool allowed = false;
  std::vector<std::string> private_hosts{};  ///< As URLs spell them. Only these may have an address that is not public.
  std::size_t max_bytes = 32UL << 20U;
  std::chrono::milliseconds timeout = std::chrono::seconds(10);  ///< For one URL with its redirects.
};

struct Settings {
  int max_tokens = 4096;                 ///< Of a picture, or of two frames of a video.
  std::size_t cache_bytes = 1UL << 30U;  ///< A token's pixels take 3 KiB, so this holds a full context of pictures.
  FetchRules fetch{};
};

}  // namespace tandem::media
