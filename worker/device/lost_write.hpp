#pragma once

#include <cstdlib>
#include <filesystem>

namespace tandem::worker {

/// For tests: whether to lose the bulk write at hand, as a bad link would. One is lost each time that the file named by
/// TANDEM_LOSE_WRITE is there, by the rank that removes it.
inline bool loses_write() {
  static const char* const trigger = std::getenv("TANDEM_LOSE_WRITE");
  std::error_code ignored;
  return trigger != nullptr && std::filesystem::remove(trigger, ignored);
}

}  // namespace tandem::worker
