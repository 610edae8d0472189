#pragma once

#include <filesystem>
#include <string>

namespace tandem::hub {

struct Settings {
  /// Reads the variables that `huggingface_hub` reads, with its defaults.
  static Settings from_environment();

  std::string endpoint;  ///< Without a final slash.
  std::filesystem::path cache;
  std::string token;  ///< Empty if there is none.
  bool offline = false;
};

}  // namespace tandem::hub
