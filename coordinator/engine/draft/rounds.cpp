#include "coordinator/engine/draft/rounds.hpp"

#include <algorithm>
#include <utility>

namespace tandem::engine {
namespace {

proto::RoundEntry start_entry(Sequence& sequence, PrefixCache& cache, int most_drafts, int mtp_drafts) {
  Transcript& transcript = sequence.transcript;
  most_drafts = std::min(most_drafts, transcript.room() - 1);
  if (!sequence.windowed) {  // Drafts use free pages, but never cause a swap.
    const int pages = static_cast<int>(sequence.pages.size()) + cache.free_pages();
    most_drafts = std::min(most_drafts, pages * kPageTokens - transcript.length() - 1);
  }

  proto::RoundEntry entry;
  entry.slot = sequence.open.slot;
  entry.keep = std::exchange(sequence.keep, 0);
  entry.position = sequence.committed = transcript.length() - 1;
  entry.anchor = transcript.tokens().back();
  entry.mask = transcript.mask();
  entry.rope_offset = transcript.pictures().rope_offset(entry.position);
  if (sequence.lookup) {
    sequence.lookup->extend(transcript.tokens());
    entry.drafts = sequence.lookup->propose(transcript.tokens(), most_drafts);
  }
  if (entry.drafts.empty()) entry.mtp_drafts = std::min(mtp_drafts, most_drafts);

  const int longest_outcome = transcript.length() + entry.mtp_drafts + static_cast<int>(entry.drafts.size()) + 1;
  sequence.grow(cache, pages_for(longest_outcome));
  entry.new_pages = sequence.send_pages_covering(longest_outcome);
  return entry;
}

}  // namespace

Rounds::Rounds(const Speculation& speculation)
    : mtp_(speculation.mtp()), lookup_(speculation.lookup), fixed_drafts_(speculation.draft_tokens) {}

void Rounds::index_prompt(Sequence& sequence) const {
  if (!lookup_) return;
  if (!sequence.lookup) sequence.lookup.emplace(sequence.transcript.prompt_length());
  sequence.lookup->extend(sequence.transcript.tokens().first(sequence.prefilled));
}

proto::Round Rounds::start(std::span<Sequence* const> batch, PrefixCache& cache, std::vector<Share>& shares) const {
  for (Sequence* sequence : batch) sequence->grow(cache, sequence->pages_needed());
  const int most_drafts = std::min(kMaxSequenceRows, kMaxRoundRows / static_cast<int>(batch.size())) - 1;
  const int mtp_drafts = mtp_drafts_for(batch);
  proto::Round round;
  for (Sequence* sequence : batch) {
    const proto::RoundEntry& entry = round.entries.emplace_back(start_entry(*sequence, cache, most_drafts, mtp_drafts));
    const int drafts = entry.mtp_drafts + static_cast<int>(entry.drafts.size());
    shares.push_back({.id = sequence->id, .samples = drafts + 1, .drafts = drafts, .is_lookup = !entry.drafts.empty()});
  }
  return round;
}

int Rounds::mtp_drafts_for(std::span<Sequence* const> batch) const {
  if (!mtp_) return 0;
  if (fixed_drafts_) return *fixed_drafts_;
  std::vector<double> chances(batch.size());
  std::ranges::transform(batch, chances.begin(), [](const Sequence* each) { return each->acceptance.chance(); });
  return tuner_.choose(chances);
}

void Rounds::finish(Sequence& sequence, const Share& share, proto::SequenceResult result) {
  const Transcript::Verdict verdict = sequence.transcript.add_samples(std::move(result.samples), result.drafts);
  sequence.keep = verdict.tokens;
  if (sequence.lookup && share.is_lookup) {
    sequence.lookup->record(share.drafts, verdict.drafts);
  } else {
    sequence.acceptance.record(share.drafts, verdict.drafts);
  }
}

void Rounds::record_time(std::span<const Share> shares, double milliseconds) {
  if (std::ranges::any_of(shares, &Share::is_lookup)) return;
  tuner_.record(static_cast<int>(shares.size()), std::ranges::max(shares, {}, &Share::drafts).drafts, milliseconds);
}

}  // namespace tandem::engine
