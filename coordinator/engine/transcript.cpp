#include "coordinator/engine/transcript.hpp"

#include <algorithm>
#include <utility>

namespace tandem::engine {
namespace {

bool is_void(const Sample& sample) { return sample.token < 0; }

}  // namespace

Transcript::Transcript(Request request, int max_context, const Vocabulary& vocabulary)
    : vocabulary_(&vocabulary),
      tokens_(std::move(request.prompt)),
      max_length_(length() + std::min(max_context - length(), request.max_tokens.value_or(max_context))),
      ignore_eos_(request.ignore_eos),
      stops_(request.stop) {
  summary_.prompt_tokens = length();
}

void Transcript::note_cache_use(int cached_tokens, int shared_tokens) {
  const auto messages = std::ranges::count(tokens().first(shared_tokens + 1), vocabulary_->message_start);
  summary_.cache = {cached_tokens, shared_tokens, static_cast<int>(messages)};
}

void Transcript::spend(double milliseconds) {
  (summary_.completion_tokens == 0 ? summary_.prompt_ms : summary_.completion_ms) += milliseconds;
}

void Transcript::add_scores(std::vector<Sample> scores) {
  if (std::ranges::any_of(scores, is_void)) {
    fail_on_logits();
  } else if (!scores.empty()) {
    events_.emplace_back(PromptScores{std::move(scores)});
  }
}

int Transcript::add_samples(std::vector<Sample> samples, std::span<const int> drafts) {
  Output output;
  std::size_t accepted = 0;
  bool finished = room() == 0;
  bool failed = false;
  for (Sample& sample : samples) {
    failed = is_void(sample);
    if (failed) break;
    const bool was_drafted = accepted < drafts.size() && drafts[accepted] == sample.token;
    if (was_drafted) ++accepted;
    finished = append(std::move(sample), output);
    if (finished || !was_drafted) break;
  }
  summary_.drafted_tokens += static_cast<int>(drafts.size());
  summary_.accepted_drafts += static_cast<int>(accepted);

  if (finished) output.text += stops_.finish();
  if (!output.tokens.empty()) events_.emplace_back(std::move(output));
  if (failed) fail_on_logits();
  if (finished) {
    events_.emplace_back(summary_);
    ended_ = true;
  }
  return static_cast<int>(accepted);
}

std::vector<Event> Transcript::take_events() { return std::exchange(events_, {}); }

bool Transcript::append(Sample sample, Output& output) {
  const int token = sample.token;
  tokens_.push_back(token);
  output.tokens.push_back(std::move(sample));
  ++summary_.completion_tokens;
  if (!ignore_eos_ && std::ranges::count(vocabulary_->stop_tokens, token) > 0) {
    summary_.reason = FinishReason::kStopToken;
    return true;
  }
  output.text += stops_.push(vocabulary_->token_bytes.at(token));
  if (stops_.stopped()) {
    summary_.reason = FinishReason::kStopString;
    summary_.stop_string = stops_.matched();
    return true;
  }
  return room() == 0;
}

void Transcript::fail_on_logits() {
  events_.emplace_back(Failure{"the model's logits were not finite; the model file may be damaged"});
  ended_ = failed_ = true;
}

}  // namespace tandem::engine
