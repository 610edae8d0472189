// Remembers what a first start found out about the cards. docs/operations.md describes the files.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace tandem::cluster {

/// All that a finding depends on.
struct StartKey {
  std::string cards;
  std::string build;
  std::string model;
  int ranks = 0;
};

struct CacheKind {
  const char* name;   ///< Starts the file's name.
  const char* field;  ///< Of the file's JSON object.
  const char* work;   ///< What the cache spares a start.
};

inline constexpr CacheKind kLaunchChoice{"launch", "configuration", "time the launch configurations"};
inline constexpr CacheKind kRouteChoice{"route", "choice", "time the prefill routes"};
inline constexpr CacheKind kFormGains{"low-bit", "gains", "time the low-bit weights"};
inline constexpr CacheKind kPassedSelfCheck{"self-check", "result", "run the self-check"};

/// One key's file. Trouble with it is only logged.
class StartCache {
 public:
  /// `tandem` in XDG_CACHE_HOME or else in ~/.cache; empty if neither is known.
  static std::filesystem::path default_folder();

  /// An empty `folder` remembers nothing.
  StartCache(const std::filesystem::path& folder, StartKey key, CacheKind kind = kLaunchChoice);

  [[nodiscard]] std::optional<std::string> read() const;
  /// Readers see the old file or the new one, never a part.
  void write(const std::string& finding) const;
  void erase() const;

 private:
  StartKey key_;
  CacheKind kind_;
  std::filesystem::path path_;
};

}  // namespace tandem::cluster
