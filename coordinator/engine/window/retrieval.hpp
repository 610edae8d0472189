// Chooses the pages outside the recent ones that a question should see.
#pragma once

#include <span>
#include <vector>

namespace tandem::engine {

/// For `count` pages from `first`: how much rare wording each shares with the end of `tokens`, and above all with
/// those from the index `question` on.
std::vector<float> rate_by_wording(std::span<const int> tokens, int question, int first, int count);

/// The indices, ascending, of up to `budget` pages: the best by the two ratings together, and their neighbours.
std::vector<int> choose_pages(std::span<const float> by_wording, std::span<const float> by_keys, int budget);

}  // namespace tandem::engine
