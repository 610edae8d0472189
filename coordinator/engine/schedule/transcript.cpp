#include "coordinator/engine/schedule/transcript.hpp"

#include <algorithm>
#include <utility>

namespace tandem::engine {
namespace {

constexpr const char* kNotFinite = "the model's logits were not finite; the model file may be damaged";

bool is_void(const Sample& sample) { return sample.token < 0; }

}  // namespace

Transcript::Transcript(Request request, int max_context, const Vocabulary& vocabulary)
    : vocabulary_(&vocabulary),
      tokens_(std::move(request.prompt)),
      cache_tokens_(tokens_),
      pictures_(std::move(request.pictures)),
      constraint_(std::move(request.constraint)),
      max_length_(length() + std::min(max_context - length(), request.max_tokens.value_or(max_context))),
      ignore_eos_(request.ignore_eos),
      call_start_(request.call_start),
      stops_(request.stop, request.starts_in_reasoning) {
  summary_.prompt_tokens = length();
  pictures_.hash_cells(cache_tokens_);
}

void Transcript::note_cache_use(int cached_tokens, int shared_tokens, proto::Tier tier) {
  const auto messages = std::ranges::count(tokens().first(shared_tokens + 1), vocabulary_->message_start);
  summary_.cache = {cached_tokens, shared_tokens, static_cast<int>(messages), tier};
}

void Transcript::note_window(int retrieved_tokens) {
  summary_.windowed = true;
  summary_.retrieved_tokens = retrieved_tokens;
}

void Transcript::want_mask() {
  if (constraint_ && room() > 0 && mask_.empty() && !awaits_mask()) mask_state_ = MaskState::kWanted;
}

std::shared_ptr<Constraint> Transcript::take_mask_order() {
  if (mask_state_ != MaskState::kWanted) return nullptr;
  mask_state_ = MaskState::kOrdered;
  return constraint_;
}

void Transcript::set_mask(proto::TokenMask mask) {
  mask_ = std::move(mask);
  mask_state_ = MaskState::kSettled;
}

void Transcript::spend(double milliseconds) {
  (summary_.completion_tokens == 0 ? summary_.prompt_ms : summary_.completion_ms) += milliseconds;
}

void Transcript::add_scores(int first, std::vector<Sample> scores) {
  const int end = std::min(first + static_cast<int>(scores.size()), prompt_length());
  if (std::ranges::any_of(scores, is_void)) {
    fail({kNotFinite});
  } else if (!scores.empty() && end > scored_) {
    scores.resize(end - first);
    scores.erase(scores.begin(), scores.begin() + (std::exchange(scored_, end) - first));
    events_.emplace_back(PromptScores{std::move(scores)});
  }
}

Transcript::Verdict Transcript::add_samples(std::vector<Sample> samples, std::span<const int> drafts) {
  Output output;
  Verdict verdict;
  bool finished = room() == 0;
  const char* failure = nullptr;
  for (Sample& sample : samples) {
    if (is_void(sample)) {
      failure = kNotFinite;
      break;
    }
    const bool was_masked = !std::exchange(mask_, {}).empty();
    if (constraint_ && !constraint_->accept(sample.token)) {
      if (was_masked) failure = "the model drew a token that its mask forbids";
      want_mask();  // The next round draws this position again.
      break;
    }
    const bool was_drafted = verdict.drafts < std::ssize(drafts) && drafts[verdict.drafts] == sample.token;
    if (was_drafted) ++verdict.drafts;
    ++verdict.tokens;
    finished = append(std::move(sample), output);
    if (finished || !was_drafted || opens_call()) break;
  }
  summary_.drafted_tokens += static_cast<int>(drafts.size());
  summary_.accepted_drafts += verdict.drafts;

  if (finished) output.text += stops_.finish();
  if (!output.tokens.empty()) events_.emplace_back(std::move(output));
  if (failure != nullptr) fail({failure});
  if (finished) {
    events_.emplace_back(summary_);
    ended_ = true;
  }
  return verdict;
}

std::vector<Event> Transcript::take_events() { return std::exchange(events_, {}); }

bool Transcript::append(Sample sample, Output& output) {
  const int token = sample.token;
  tokens_.push_back(token);
  cache_tokens_.push_back(token);
  output.tokens.push_back(std::move(sample));
  ++summary_.completion_tokens;
  if (!ignore_eos_ && std::ranges::count(vocabulary_->stop_tokens, token) > 0) {
    summary_.reason = FinishReason::kStopToken;
    return true;
  }
  if (stops_.in_reasoning()) {
    ++summary_.reasoning_tokens;
  } else if (token == call_start_ && first_call_ < 0) {
    first_call_ = length() - 1;
  }
  output.text += stops_.push(vocabulary_->token_bytes.at(token));
  if (stops_.stopped()) {
    summary_.reason = FinishReason::kStopString;
    summary_.stop_string = stops_.matched();
    return true;
  }
  return room() == 0;
}

void Transcript::fail(Failure failure) {
  events_.emplace_back(std::move(failure));
  ended_ = failed_ = true;
}

}  // namespace tandem::engine
