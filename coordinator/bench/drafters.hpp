// What a drafter gains on each kind of text. With the same seeds, all drafters write the same replies.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "coordinator/bench/measure.hpp"
#include "coordinator/text/tokenizer.hpp"

namespace tandem::bench {

struct DrafterScore {
  std::string drafter;
  std::string text;  ///< "code", "prose" or "thinking".
  int tokens = 0;    ///< That the rounds gave.
  double drafts_per_round = 0;
  double tokens_per_round = 0;
  double decode_tokens_per_second = 0;
};

/// Runs one stream at a time. A text whose replies end with their first token is left out. Throws Error if a request
/// fails.
std::vector<DrafterScore> score_drafter(std::string_view name, engine::Engine& engine, const Plan& plan,
                                        const Tokenizer& tokenizer);

}  // namespace tandem::bench
