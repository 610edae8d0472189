#include "worker/step/warm_up.hpp"

#include <algorithm>
#include <numeric>

#include "worker/step/runner.hpp"

namespace tandem::worker {

std::vector<int> warm_up_lengths(const proto::Load& load) {
  // The round after the prompt needs a place for its anchor and for its sample.
  const int room = std::min(load.pages, pages_for(load.max_context)) * kPageTokens - 2;
  const int longest = std::min(load.prefill_chunk, room);
  // The first is streamed. cuBLAS takes over before the second or the third, by the card, and picks kernels by size.
  std::vector<int> lengths{126, 193, 513};
  std::erase_if(lengths, [&](int length) { return length >= longest; });
  lengths.push_back(longest);
  return lengths;
}

void warm_up(Runner& runner, const proto::Load& load, int vocab_size) {
  const std::vector<int> lengths = warm_up_lengths(load);
  for (const int length : lengths) {
    proto::Prefill prompt{.tokens = std::vector<int>(length), .new_pages = std::vector<int>(pages_for(length + 2))};
    for (int i = 0; i < length; ++i) prompt.tokens[i] = i % vocab_size;
    std::iota(prompt.new_pages.begin(), prompt.new_pages.end(), 0);
    prompt.sample = true;
    runner.run(proto::Open{});
    runner.run(prompt);
  }
  runner.run(proto::Round{{{.position = lengths.back(), .drafts = {}, .new_pages = {}}}});
  if (runner.max_drafts() == 0) return;
  runner.run(proto::Open{});
  runner.run(proto::Prefill{.tokens = {0}, .new_pages = {0}, .sample = true});
  runner.run(proto::Round{{{.position = 1, .draft_count = 1, .drafts = {}, .new_pages = {}}}});
}

}  // namespace tandem::worker
