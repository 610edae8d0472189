#include "coordinator/engine/schedule/sequence.hpp"

#include <algorithm>
#include <utility>

#include "common/limits.hpp"

namespace tandem::engine {

Sequence::Sequence(RequestId request_id, Request request, int max_context, const Vocabulary& vocabulary)
    : id(request_id),
      open{.sampling = request.sampling, .top_logprobs = request.top_logprobs, .bias = std::move(request.logit_bias)},
      score_prompt(request.score_prompt),
      uses_cache(!request.score_prompt && !request.bypass_cache),
      transcript(std::move(request), max_context, vocabulary) {
  start_over();
}

int Sequence::pages_needed() const { return std::max(pages_sent, pages_for(least_tokens())); }

proto::Open Sequence::open_command() const {
  proto::Open command = open;
  const std::span<const int> reply = transcript.tokens().subspan(transcript.prompt_length());
  command.generated.assign(reply.begin(), reply.end());
  return command;
}

void Sequence::grow(PrefixCache& cache, int page_count) {
  while (!windowed && std::ssize(pages) < page_count) pages.push_back(cache.allocate());
}

void Sequence::release_pages(PrefixCache& cache) {
  for (const int page : std::exchange(pages, {})) cache.release(page);
}

std::vector<int> Sequence::send_pages_covering(int tokens) {
  if (windowed) return {};
  const int first = std::exchange(pages_sent, std::max(pages_sent, pages_for(tokens)));
  return {pages.begin() + first, pages.begin() + pages_sent};
}

}  // namespace tandem::engine
