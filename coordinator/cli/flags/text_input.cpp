#include "coordinator/cli/flags/text_input.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>

#include "common/byte_order_mark.hpp"
#include "common/error.hpp"
#include "coordinator/text/utf8.hpp"

namespace tandem::cli {

void require_utf8(std::string_view text, const std::string& origin) {
  // UTF-16 without a byte-order mark can be valid UTF-8, but it is full of zero bytes.
  const std::string valid = to_valid_utf8(text.substr(0, text.find('\0')));
  if (valid == text) return;
  const auto line = 1 + std::count(text.begin(), std::ranges::mismatch(text, valid).in1, '\n');
  throw Error(fmt::format("{} is not UTF-8 text, from line {} on; convert it, for example with iconv", origin, line));
}

std::string read_text_file(const std::string& path) {
  std::ifstream file;
  if (path != "-") {
    file.open(path, std::ios::binary);
    if (!file) throw Error(fmt::format("cannot read {}: {}", path, std::generic_category().message(errno)));
    if (std::filesystem::is_directory(path)) throw Error("cannot read " + path + ": it is a folder; give a text file");
  }
  std::ostringstream text;
  text << (path == "-" ? std::cin.rdbuf() : file.rdbuf());
  require_utf8(text.view(), path == "-" ? "standard input" : path);
  return std::string(without_byte_order_mark(text.view()));
}

}  // namespace tandem::cli
