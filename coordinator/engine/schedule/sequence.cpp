#include "coordinator/engine/schedule/sequence.hpp"

#include <utility>

namespace tandem::engine {

Sequence::Sequence(RequestId request_id, Request request, int max_context, const Vocabulary& vocabulary)
    : id(request_id),
      open{.sampling = request.sampling, .top_logprobs = request.top_logprobs, .bias = std::move(request.logit_bias)},
      score_prompt(request.score_prompt),
      uses_cache(!request.score_prompt && !request.bypass_cache),
      transcript(std::move(request), max_context, vocabulary) {
  start_over();
}

void Sequence::start_over() {
  static_cast<ResidentState&>(*this) = {.to_read = transcript.length()};
  transcript.want_mask();  // A prefill's sample cannot be drawn again, as a round's can.
}

Namespace Sequence::cache_namespace(bool windowed) const {
  const bool is_swap = phase == Phase::kSwapping || phase == Phase::kSwapped;
  return {.windowed = windowed, .owner = uses_cache && !is_swap ? 0 : id};
}

proto::Open Sequence::open_command() const {
  proto::Open command = open;
  // The anchor of a swapped reply is left out, since the next round counts it.
  const std::span<const int> known = transcript.tokens().first(std::max(to_read, committed));
  command.generated.assign(known.begin() + transcript.prompt_length(), known.end());
  return command;
}

}  // namespace tandem::engine
