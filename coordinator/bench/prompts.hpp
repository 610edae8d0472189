#pragma once

#include <vector>

#include "coordinator/text/tokenizer.hpp"

namespace tandem::bench {

/// Seeded random tokens.
std::vector<int> random_prompt(int vocab_size, int stream, int length);

/// A chat that asks for prose or for code, padded with random numbers. The reply is then ordinary text, which has
/// nothing to copy from the prompt, so its drafts are accepted as often as in real use.
std::vector<int> chat_prompt(const Tokenizer& tokenizer, int stream, int length);

}  // namespace tandem::bench
