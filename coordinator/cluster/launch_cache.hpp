// Remembers a card's launch configuration from one start to the next. docs/scheduling.md describes the files.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace tandem::cluster {

/// All that a choice depends on. Flags that promise not to change the output must stay out of it.
struct LaunchKey {
  std::string cards;
  std::string build;
  std::string model;
  int ranks = 0;
};

/// One key's file. Trouble with it is only logged.
class LaunchCache {
 public:
  /// `tandem` in XDG_CACHE_HOME or else in ~/.cache; empty if neither is known.
  static std::filesystem::path default_folder();

  /// An empty `folder` remembers nothing.
  LaunchCache(const std::filesystem::path& folder, LaunchKey key);

  /// The name of a configuration.
  [[nodiscard]] std::optional<std::string> read() const;
  /// Readers see the old file or the new one, never a part.
  void write(const std::string& configuration) const;

 private:
  LaunchKey key_;
  std::filesystem::path path_;
};

}  // namespace tandem::cluster
