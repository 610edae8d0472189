#include "coordinator/perplexity/scoring.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/error.hpp"
#include "common/limits.hpp"

namespace tandem::perplexity {

void score_tokens(cluster::Cluster& cluster, Run& run, int alternatives, const std::function<void()>& on_progress) {
  const int last = static_cast<int>(run.tokens.size()) - 1;  // It is scored, but never read.
  const int chunk = cluster.status().memory.prefill_chunk;
  const auto scored = [&] { return static_cast<int>(run.scores.size()); };
  for (int start = 0; scored() < last; start += run.windows.stride) {
    const int size = std::min(run.windows.size, last - start);
    std::vector<int> pages(ceil_div(size + 1, kPageTokens));
    std::iota(pages.begin(), pages.end(), 0);
    cluster.run(proto::Open{.slot = 0, .sampling = {}, .top_logprobs = alternatives});

    for (int first = start, end = 0; first < start + size; first = end) {
      // Tokens that are only context get chunks of their own, which skip the head.
      const bool is_new = first == scored();
      end = first + std::min(chunk, (is_new ? start + size : scored()) - first);
      proto::StepResult result =
          cluster.run(proto::Prefill{.position = first - start,
                                     .tokens = {run.tokens.begin() + first, run.tokens.begin() + end},
                                     .new_pages = std::exchange(pages, {}),
                                     .next_token = run.tokens[end],
                                     .score = is_new});
      for (proto::Sample& score : result.sequences.at(0).samples) {
        if (score.token < 0) {
          throw Error(fmt::format("the model's logits are not finite at token {}; its file may be damaged", scored()));
        }
        run.scores.push_back(std::move(score));
      }
      if (is_new) on_progress();
    }
  }
}

}  // namespace tandem::perplexity
