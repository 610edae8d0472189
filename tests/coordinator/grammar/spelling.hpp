#pragma once

#include <cstdint>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "coordinator/engine/constraint.hpp"
#include "coordinator/text/tokenizer.hpp"

namespace tandem::testing {

inline constexpr int kStopToken = 257;  ///< <|im_end|> in the tests' vocabularies.

inline std::vector<int> allowed_tokens(engine::Constraint& constraint, const Tokenizer& tokenizer) {
  std::vector<std::uint32_t> words((tokenizer.size() + 31) / 32, ~0U);
  const bool masks = constraint.fill_mask(words);
  std::vector<int> tokens;
  for (int id = 0; id < tokenizer.size(); ++id) {
    if (!masks || ((words[id / 32] >> (id % 32)) & 1U) != 0) tokens.push_back(id);
  }
  return tokens;
}

/// Whether the reply may be `text` and then end. Throws if a mask and accept() disagree on the way.
inline bool allows(engine::Constraint& constraint, const Tokenizer& tokenizer, std::string_view text) {
  std::vector<int> tokens = tokenizer.encode(text);
  tokens.push_back(kStopToken);
  for (const int token : tokens) {
    std::vector<int> allowed = allowed_tokens(constraint, tokenizer);
    const bool accepted = constraint.accept(token);
    if (accepted != (std::erase(allowed, token) > 0)) throw std::logic_error("a mask and accept() disagree");
    if (!accepted) return false;
  }
  return true;
}

}  // namespace tandem::testing
