// Where in a prompt checkpoints are taken. It depends only on the prompt and on what was cached, never on load.
#pragma once

#include <span>
#include <vector>

namespace tandem::engine {

/// A cut costs a pass over the weights, about as much as reading this many tokens again.
inline constexpr int kCutTokens = 64;

struct CutSettings {
  int chunk = 0;
  int message_start = -1;  ///< The token that opens a message.
};

/// Returns ascending lengths, all beyond `resumed` and short of the prompt's. `shared` is where the prompt leaves the
/// closest cached one. Chunks count from the cut before them, so a run that resumes at one of these lengths makes the
/// same cuts from there on.
std::vector<int> plan_checkpoints(std::span<const int> prompt, int resumed, int shared, const CutSettings& settings);

}  // namespace tandem::engine
