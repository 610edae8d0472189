#include "coordinator/engine/draft/rounds.hpp"

#include <algorithm>
#include <utility>

namespace tandem::engine {
namespace {

void plan_entry(proto::RoundEntry& entry, Sequence& sequence, int most_drafts, int draft_count) {
  Transcript& transcript = sequence.transcript;
  // Drafts use the pages that are at hand, and never cause a swap.
  most_drafts = std::min({most_drafts, transcript.room() - 1, sequence.view->reach() - transcript.length() - 1});

  entry.slot = sequence.open.slot;
  entry.keep = std::exchange(sequence.keep, 0);
  entry.position = sequence.committed = transcript.length() - 1;
  entry.anchor = transcript.tokens().back();
  entry.mask = transcript.mask();
  entry.rope_offset = transcript.pictures().rope_offset(entry.position);
  if (sequence.lookup) {
    sequence.lookup->extend(transcript.tokens());
    entry.drafts = sequence.lookup->propose(most_drafts);
  }
  // The drafter knows no mask, and would guess the token that has just been declined.
  if (entry.drafts.empty() && entry.mask.empty()) entry.draft_count = std::min(draft_count, most_drafts);

  sequence.view->extend(transcript.length() + entry.rows(), entry.new_pages);
}

}  // namespace

Rounds::Rounds(const Speculation& speculation, const Vocabulary& vocabulary)
    : has_drafter_(speculation.has_drafter()),
      drafter_limit_(proto::most_drafts(speculation.drafter)),
      lookup_(speculation.lookup),
      listings_(vocabulary),
      fixed_drafts_(speculation.draft_tokens),
      in_head_(mark_tokens(speculation.draft_vocabulary)) {}

void Rounds::index_prompt(Sequence& sequence) {
  if (!lookup_) return;
  if (!sequence.lookup) sequence.lookup.emplace(sequence.transcript.prompt_length(), listings_);
  sequence.lookup->extend(sequence.transcript.tokens().first(sequence.prefilled));
}

proto::Round Rounds::start(std::span<Sequence* const> batch, std::vector<ExpectedResult>& expected) {
  proto::Round round;
  if (!in_head_.empty()) round.tail = update_tail(batch);
  for (Sequence* each : batch) each->view->extend(each->least_tokens(), round.entries.emplace_back().new_pages);
  const int most_drafts = std::min(kMaxSequenceRows, kMaxRoundRows / static_cast<int>(batch.size())) - 1;
  load_ = {.sequences = static_cast<int>(batch.size())};
  for (const Sequence* each : batch) load_.depth += each->transcript.length();
  const int draft_count = draft_count_for(batch, most_drafts);
  for (std::size_t i = 0; i < batch.size(); ++i) {
    proto::RoundEntry& entry = round.entries[i];
    plan_entry(entry, *batch[i], most_drafts, draft_count);
    const int drafts = entry.rows() - 1;
    expected.push_back(
        {.id = batch[i]->id, .samples = drafts + 1, .drafts = drafts, .is_lookup = !entry.drafts.empty()});
  }
  return round;
}

int Rounds::draft_count_for(std::span<Sequence* const> batch, int most_drafts) const {
  if (!has_drafter_) return 0;
  if (fixed_drafts_) return *fixed_drafts_;
  std::vector<double> chances(batch.size());
  std::ranges::transform(batch, chances.begin(), [](const Sequence* each) { return each->acceptance.chance(); });
  return tuner_.choose(chances, load_.depth, std::min(most_drafts, drafter_limit_));
}

proto::TailUpdate Rounds::update_tail(std::span<Sequence* const> batch) {
  std::shared_ptr<DraftTail> tail = tail_.lock();
  if (tail == nullptr) tail_ = tail = std::make_shared<DraftTail>(in_head_);
  for (Sequence* each : batch) {
    each->tail = tail;
    tail->add(each->transcript.tokens().subspan(std::exchange(each->tokens_in_tail, each->transcript.length())));
  }
  return tail->take_update();
}

void Rounds::finish(Sequence& sequence, const ExpectedResult& expected, proto::SequenceResult result) {
  const Transcript::Verdict verdict = sequence.transcript.add_samples(std::move(result.samples), result.drafts);
  sequence.keep = verdict.tokens;
  if (sequence.lookup && expected.is_lookup) {
    sequence.lookup->record(expected.drafts, verdict.drafts);
  } else {
    tuner_.record_drafts(sequence.acceptance, expected.drafts, verdict.drafts);
  }
}

void Rounds::record_time(std::span<const ExpectedResult> expected, double milliseconds) {
  if (std::ranges::any_of(expected, &ExpectedResult::is_lookup)) return;
  tuner_.record_time(load_, std::ranges::max(expected, {}, &ExpectedResult::drafts).drafts, milliseconds);
}

}  // namespace tandem::engine
