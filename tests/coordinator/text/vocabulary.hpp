#pragma once

#include <string>
#include <utility>
#include <vector>

#include "common/model/model_file.hpp"

namespace tandem {

/// A token for each byte, with the byte as its id; then one for each merge; then five of Qwen's added tokens.
/// In merges, a space is spelled "Ġ" and a newline "Ċ".
inline TextAssets small_vocabulary(std::vector<std::pair<std::string, std::string>> merges) {
  TextAssets assets;
  int next_stand_in = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte >= '!' && byte <= '~') || (byte >= 0xA1 && byte != 0xAD);
    const int code = printable ? byte : next_stand_in++;
    assets.tokens.push_back(
        code < 0x80 ? std::string{static_cast<char>(code)}
                    : std::string{static_cast<char>(0xC0 + code / 64), static_cast<char>(0x80 + code % 64)});
  }
  for (const auto& [left, right] : merges) assets.tokens.push_back(left + right);
  assets.merges = std::move(merges);
  for (const std::string spelling : {"<|im_start|>", "<|im_end|>", "<think>", "</think>", "</tool_response>"}) {
    assets.added.push_back({.id = static_cast<int>(assets.tokens.size()), .special = spelling[1] == '|'});
    assets.tokens.push_back(spelling);
  }
  return assets;
}

}  // namespace tandem
