#include "coordinator/engine/schedule/transcript.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "common/limits.hpp"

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
      stops_(request.stop) {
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

proto::TokenMask Transcript::mask() {
  static_assert(std::endian::native == std::endian::little);
  if (!constraint_) return {};
  std::vector<std::uint32_t> words(ceil_div<std::size_t>(vocabulary_->token_bytes.size(), 32));
  if (!constraint_->fill_mask(words)) return {};
  proto::TokenMask bytes(sizeof(std::uint32_t) * words.size());
  std::memcpy(bytes.data(), words.data(), bytes.size());
  return bytes;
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
    // Only the first sample was drawn under the mask. The next round draws a later one again, with its own.
    if (constraint_ && !constraint_->accept(sample.token)) {
      if (verdict.tokens == 0) failure = "no token can continue the constrained output";
      break;
    }
    const bool was_drafted = verdict.drafts < std::ssize(drafts) && drafts[verdict.drafts] == sample.token;
    if (was_drafted) ++verdict.drafts;
    ++verdict.tokens;
    finished = append(std::move(sample), output);
    if (finished || !was_drafted) break;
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
