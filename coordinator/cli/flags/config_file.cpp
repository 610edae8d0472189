#include "coordinator/cli/flags/config_file.hpp"

#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "common/ascii.hpp"
#include "common/byte_order_mark.hpp"
#include "coordinator/cli/flags/flags.hpp"
#include "coordinator/cli/flags/text_input.hpp"
#include "coordinator/text/utf8.hpp"

namespace tandem::cli {
namespace {

constexpr std::size_t kMaxConfigBytes = 256UL << 10U;

std::string_view trimmed(std::string_view text, std::string_view padding = " \t\r") {
  text.remove_prefix(std::min(text.find_first_not_of(padding), text.size()));
  return text.substr(0, text.find_last_not_of(padding) + 1);
}

std::string_view before_comment(std::string_view text) { return trimmed(text.substr(0, text.find('#'))); }

bool opens_long_string(std::string_view text) { return text.starts_with(R"(""")") || text.starts_with("'''"); }

std::vector<std::string> split(std::string_view text, char separator, std::string_view padding) {
  std::vector<std::string> parts;
  std::istringstream input{std::string(text)};
  for (std::string part; std::getline(input, part, separator);) parts.emplace_back(trimmed(part, padding));
  return parts;
}

/// Takes the file apart into statements, and has the TOML library read each value that is not bare.
class ConfigReader {
 public:
  ConfigReader(std::string path, std::string_view text) : path_(std::move(path)), lines_(split(text, '\n', "\r")) {}

  std::vector<Setting> read() {
    for (; at_ < lines_.size(); ++at_) {
      start_ = at_;
      const std::string_view line = trimmed(lines_[at_]);
      if (line.empty() || line[0] == '#' || line[0] == ';') continue;
      if (opens_long_string(line)) {  // On its own, it is a comment.
        read_toml(line);
      } else if (line[0] == '[') {
        read_header(before_comment(line));
      } else {
        read_statement(line);
      }
    }
    return settings_;
  }

 private:
  [[nodiscard]] std::string place() const { return fmt::format("{}, line {}", path_, start_ + 1); }
  [[noreturn]] void refuse(const std::string& problem) const { throw BadFlag(place() + ": " + problem); }

  void read_header(std::string_view header) {
    if (!header.ends_with(']')) refuse("a section's name must end with ]");
    section_ = trimmed(header, "[] \t\"'");
    if (to_lower(section_) == "default") section_.clear();
  }

  void read_statement(std::string_view line) {
    const std::size_t equals = line.substr(0, line.find('#')).find('=');
    std::vector<std::string> names = split(before_comment(line.substr(0, equals)), '.', " \t\"'");
    if (names.empty()) refuse("there is no key before the =");
    if (!section_.empty()) names.insert(names.begin(), section_);
    if (equals == std::string_view::npos) return add(names, {"true"});

    // Space at the line's end may be part of a long string.
    const std::string_view rest = std::string_view(lines_[at_]).substr(lines_[at_].find('=') + 1);
    const std::string_view value = rest.substr(std::min(rest.find_first_not_of(" \t"), rest.size()));
    const std::string_view bare = before_comment(value);
    const bool has_quotes = bare.find_first_of("\"'") != std::string_view::npos;
    if (bare.starts_with('[') && bare.ends_with(']') && !has_quotes) {
      for (const std::string& item : split(trimmed(bare, "[] \t"), ',', " \t")) check_bare(item);
      return add(names, split(trimmed(bare, "[] \t"), ',', " \t"));
    }
    if (value.find_first_of("\"'[{") == 0) return add_node(names, *read_toml(value).get("value"));
    check_bare(bare);
    add(names, {std::string(bare.starts_with('`') ? trimmed(bare, "`") : bare)});
  }

  void check_bare(std::string_view value) const {
    for (const std::string_view quote : {"“", "”", "„", "‘", "’", "«", "「", "＂"}) {
      if (value.starts_with(quote)) refuse("write straight quotes, as in key = \"value\"");
    }
    if (value.ends_with('"') && std::ranges::count(value, '"') == 1) refuse("the value lacks its opening quote");
  }

  /// An array or a long string takes as many lines as it needs. Of "a", "b" the brackets may be left out.
  toml::table read_toml(std::string_view first_line) {
    const bool may_go_on = first_line.starts_with('[') || opens_long_string(first_line);
    for (std::string text = without_foreign_comment(first_line);; text += '\n' + without_foreign_comment(lines_[at_])) {
      try {
        return toml::parse("value = " + text);
      } catch (const toml::parse_error& error) {
        const std::size_t line = start_ + error.source().begin.line - 1;
        if (may_go_on && line >= at_ && ++at_ < lines_.size()) continue;
        if (at_ < lines_.size()) start_ = std::min(line, at_);
        if (may_go_on || text.find(',') == std::string::npos) refuse(std::string(error.description()));
        return read_as_array(text, std::string(error.description()));
      }
    }
  }

  [[nodiscard]] toml::table read_as_array(const std::string& items, const std::string& problem) const {
    try {
      return toml::parse("value = [" + items + "\n]");
    } catch (const toml::parse_error&) {
      refuse(problem);
    }
  }

  /// A comment may be in any encoding, though TOML asks for UTF-8.
  [[nodiscard]] std::string without_foreign_comment(std::string_view line) const {
    if (to_valid_utf8(line) != line) line = line.substr(0, line.rfind('#'));
    if (to_valid_utf8(line) != line) refuse("the value is not UTF-8; save the file as UTF-8");
    return std::string(line);
  }

  [[nodiscard]] std::string text_of(const toml::node& node) const {
    if (const auto* text = node.as_string()) return text->get();
    if (const auto* whole = node.as_integer()) return std::to_string(whole->get());
    if (const auto* real = node.as_floating_point()) return fmt::to_string(real->get());
    if (const auto* truth = node.as_boolean()) return truth->get() ? "true" : "false";
    refuse("a list may hold only strings and numbers");
  }

  void add_node(const std::vector<std::string>& names, const toml::node& node) {
    if (const toml::table* table = node.as_table()) {
      for (const auto& [key, member] : *table) {
        std::vector<std::string> longer = names;
        longer.emplace_back(key.str());
        add_node(longer, member);
      }
    } else if (const toml::array* array = node.as_array()) {
      std::vector<std::string> values;
      for (const toml::node& item : *array) values.push_back(text_of(item));
      add(names, std::move(values));
    } else {
      add(names, {text_of(node)});
    }
  }

  /// `names` are the parts of a dotted key, after the section's name.
  void add(const std::vector<std::string>& names, std::vector<std::string> values) {
    Setting setting{fmt::to_string(fmt::join(names.begin(), names.end() - 1, ".")), names.back(), std::move(values),
                    place()};
    std::ranges::replace(setting.key, '_', '-');
    const auto [first, is_new] = first_lines_.emplace(setting.section + "." + setting.key, start_ + 1);
    if (!is_new) refuse(fmt::format("{} is already set on line {}", setting.key, first->second));
    settings_.push_back(std::move(setting));
  }

  std::string path_;
  std::vector<std::string> lines_;
  std::size_t start_ = 0;  ///< The index of the statement's first line.
  std::size_t at_ = 0;     ///< The index of the last line that was read.
  std::string section_;
  std::vector<Setting> settings_;
  std::map<std::string, std::size_t> first_lines_;
};

}  // namespace

std::vector<Setting> read_config_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path)) throw BadFlag("cannot read the config file " + path);
  std::string text(kMaxConfigBytes + 1, '\0');
  text.resize(file.read(text.data(), std::ssize(text)).gcount());
  if (text.find('\0') != std::string::npos) throw BadFlag(path + " is not UTF-8 text; save it as UTF-8");
  if (text.size() > kMaxConfigBytes) throw BadFlag(path + " is too large for a config file, which may have 256 KiB");
  return ConfigReader(path, without_byte_order_mark(text)).read();
}

std::string plain_number(const std::string& text) {
  if (text.find_first_not_of("0123456789abcdefABCDEFox_.+-") != std::string::npos) return text;
  try {
    const toml::table table = toml::parse("value = " + text);
    if (const auto* whole = table["value"].as_integer()) return std::to_string(whole->get());
    if (const auto* real = table["value"].as_floating_point()) return fmt::to_string(real->get());
  } catch (const toml::parse_error&) {
    return text;
  }
  return text;
}

}  // namespace tandem::cli
