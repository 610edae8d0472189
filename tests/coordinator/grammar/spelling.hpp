// Stand-ins for a model and the engine, which take a constraint through a reply.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/engine/constraint.hpp"
#include "coordinator/text/tokenizer.hpp"

namespace tandem::testing {

inline constexpr int kStopToken = 257;  ///< <|im_end|> in the tests' vocabularies.

inline std::vector<int> allowed_tokens(engine::Constraint& constraint, const Tokenizer& tokenizer) {
  std::vector<std::uint32_t> words((tokenizer.size() + 31) / 32, ~0U);
  constraint.fill_mask(words, {});
  std::vector<int> tokens;
  for (int id = 0; id < tokenizer.size(); ++id) {
    if (((words[id / 32] >> (id % 32)) & 1U) != 0) tokens.push_back(id);
  }
  return tokens;
}

/// Whether a model that draws `token` gets to write it.
inline bool takes(engine::Constraint& constraint, const Tokenizer& tokenizer, int token) {
  if (constraint.accept(token)) return true;
  if (std::ranges::count(allowed_tokens(constraint, tokenizer), token) == 0) return false;
  if (!constraint.accept(token)) throw std::logic_error("a token of the mask is declined");
  return true;
}

/// Whether a model that means to write `text` and then end gets to do so.
inline bool allows(engine::Constraint& constraint, const Tokenizer& tokenizer, std::string_view text) {
  std::vector<int> tokens = tokenizer.encode(text);
  tokens.push_back(kStopToken);
  return std::ranges::all_of(tokens, [&](int token) { return takes(constraint, tokenizer, token); });
}

struct Babble {
  enum class End : std::uint8_t { kFinished, kTooLong, kStuck };

  std::string text{};
  End end = End::kTooLong;
};

/// What a model writes that knows nothing, but likes to end things. Its first `unsteered` tokens all come from masks,
/// so none is declined. The vocabulary's first tokens must be the bytes.
inline Babble babble(engine::Constraint& constraint, const Tokenizer& tokenizer, unsigned seed, int max_tokens,
                     int unsteered = 0) {
  constexpr std::string_view kEnders = "\"]},\n<";
  std::mt19937 random(seed);
  Babble babble;
  for (int count = 0; count < max_tokens; ++count) {
    int token = static_cast<int>(random() % 3 == 0 ? kEnders[random() % kEnders.size()] : random() % tokenizer.size());
    if (count < unsteered || !constraint.accept(token)) {
      const std::vector<int> allowed = allowed_tokens(constraint, tokenizer);
      if (allowed.empty()) return {babble.text, Babble::End::kStuck};
      if (std::ranges::count(allowed, token) == 0) token = allowed[random() % allowed.size()];
      if (std::ranges::count(allowed, kStopToken) > 0 && random() % 2 == 0) token = kStopToken;
      if (!constraint.accept(token)) throw std::logic_error("a token of the mask is declined");
    }
    if (token == kStopToken) return {babble.text, Babble::End::kFinished};
    babble.text += tokenizer.token_bytes(token);
  }
  return babble;
}

}  // namespace tandem::testing
