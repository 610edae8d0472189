// Reads the config file's syntax, without knowing any flag.
#pragma once

#include <string>
#include <vector>

namespace tandem::cli {

struct Setting {
  std::string section;              ///< Empty at the top of the file.
  std::string key;                  ///< With hyphens for underscores.
  std::vector<std::string> values;  ///< One, unless it is an array. A value without quotes is as it was typed.
  std::string place;                ///< Such as "config.toml, line 3".
};

/// The file is TOML. As in an INI file, a value may also go without quotes, a key alone is true, a comment may begin
/// with a semicolon and a section may come twice. Throws BadFlag, which names the line.
std::vector<Setting> read_config_file(const std::string& path);

/// A number in TOML's spelling, such as 32_768, in plain digits. Any other text is returned as it is.
std::string plain_number(const std::string& text);

}  // namespace tandem::cli
