#include "coordinator/engine/scheduler.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "common/limits.hpp"

namespace tandem::engine {
namespace {

/// Of the time while prompts are being read, running streams get at least this share.
constexpr double kDecodeShare = 0.25;

int pages_for(int tokens) { return ceil_div(tokens, kPageTokens); }

template <typename Range>
int count(const Range& range) {
  return static_cast<int>(range.size());
}

}  // namespace

int Scheduler::Sequence::pages_needed() const {
  return std::max(pages_sent, pages_for(transcript.length() + std::min(transcript.room(), 1)));
}

std::vector<int> Scheduler::Sequence::send_pages_covering(int tokens) {
  const int first = std::exchange(pages_sent, std::max(pages_sent, pages_for(tokens)));
  return {pages.begin() + first, pages.begin() + pages_sent};
}

Scheduler::Scheduler(const cluster::MemoryPlan& plan, const Speculation& speculation, const Vocabulary& vocabulary)
    : max_context_(plan.max_context),
      slots_(plan.slots),
      prefill_chunk_(plan.prefill_chunk),
      mtp_(speculation.mtp()),
      lookup_(speculation.lookup),
      fixed_drafts_(speculation.draft_tokens),
      vocabulary_(&vocabulary),
      pages_(plan.pages) {}

void Scheduler::add(RequestId id, Request request) {
  waiting_.push_back({.id = id,
                      .open = {.slot = 0, .sampling = request.sampling, .top_logprobs = request.top_logprobs},
                      .score_prompt = request.score_prompt,
                      .transcript = Transcript(std::move(request), max_context_, *vocabulary_),
                      .lookup = {},
                      .acceptance = {},
                      .pages = {}});
}

void Scheduler::cancel(RequestId id) {
  // Whatever the step under way does with the slot and the pages, it is over before a later command reuses them.
  if (const auto sequence = std::ranges::find(running_, id, &Sequence::id); sequence != running_.end()) {
    release_pages(*sequence);
    running_.erase(sequence);
  }
  if (const auto sequence = std::ranges::find(waiting_, id, &Sequence::id); sequence != waiting_.end()) {
    if (sequence->is_swapped()) tickets_to_discard_.push_back(id);
    waiting_.erase(sequence);
  }
}

std::optional<cluster::CommandBody> Scheduler::start_step() {
  if (!tickets_to_discard_.empty()) {
    const proto::Discard discard{.ticket = tickets_to_discard_.back()};
    tickets_to_discard_.pop_back();
    return discard;
  }
  if (!waiting_.empty() && can_admit(waiting_.front())) return admit_first_waiting();
  if (decoding().empty()) decode_credit_ms_ = 0;
  if (decode_credit_ms_ <= 0) {
    if (Sequence* sequence = choose_prompt()) return start_prefill(*sequence);
  }
  if (running_.empty()) return std::nullopt;
  if (std::optional<proto::SwapOut> swap = make_room_for_round()) return *swap;
  return start_round(decoding());
}

std::vector<Scheduler::Sequence*> Scheduler::decoding() {
  std::vector<Sequence*> batch;
  for (Sequence& sequence : running_) {
    if (sequence.prompt_left() == 0) batch.push_back(&sequence);
  }
  return batch;
}

// ---- Slots and pages ----

bool Scheduler::can_admit(const Sequence& sequence) const {
  // A spare page for each keeps a newcomer from being swapped out again within a few rounds.
  const int spare = running_.empty() ? 0 : running() + 1;
  return running() < slots_ && sequence.pages_needed() + spare <= pages_.available();
}

cluster::CommandBody Scheduler::admit_first_waiting() {
  Sequence& sequence = waiting_.front();
  sequence.open.slot = free_slot();
  grow(sequence, sequence.pages_needed());
  running_.splice(running_.end(), waiting_, waiting_.begin());
  if (!sequence.is_swapped()) return sequence.open;
  return proto::SwapIn{.slot = sequence.open.slot,
                       .ticket = sequence.id,
                       .pages = {sequence.pages.begin(), sequence.pages.begin() + sequence.pages_sent}};
}

int Scheduler::free_slot() const {
  int slot = 0;
  while (std::ranges::any_of(running_, [&](const Sequence& other) { return other.open.slot == slot; })) ++slot;
  return slot;
}

std::optional<proto::SwapOut> Scheduler::make_room_for_round() {
  for (;;) {
    int lacking = 0;
    for (const Sequence& sequence : running_) lacking += sequence.pages_needed() - count(sequence.pages);
    if (lacking <= pages_.available()) return std::nullopt;

    Sequence& youngest = running_.back();
    release_pages(youngest);
    waiting_.splice(waiting_.begin(), running_, std::prev(running_.end()));
    if (youngest.is_swapped()) {
      return proto::SwapOut{.slot = youngest.open.slot, .keep = std::exchange(youngest.keep, 0), .ticket = youngest.id};
    }
  }
}

void Scheduler::grow(Sequence& sequence, int pages) {
  while (count(sequence.pages) < pages) sequence.pages.push_back(pages_.allocate());
}

void Scheduler::release_pages(Sequence& sequence) {
  for (const int page : std::exchange(sequence.pages, {})) pages_.release(page);
}

// ---- Prefill ----

Scheduler::Sequence* Scheduler::choose_prompt() {
  // The oldest prompt and the shortest take turns, so a long one neither blocks the others nor starves.
  Sequence* chosen = nullptr;
  for (Sequence& sequence : running_) {
    if (sequence.prompt_left() == 0) continue;
    if (chosen == nullptr || (shortest_prompt_next_ && sequence.prompt_left() < chosen->prompt_left())) {
      chosen = &sequence;
    }
  }
  if (chosen != nullptr) shortest_prompt_next_ = !shortest_prompt_next_;
  return chosen;
}

proto::Prefill Scheduler::start_prefill(Sequence& sequence) {
  const std::span<const int> prompt = sequence.transcript.tokens();
  const int begin = sequence.prefilled;
  const int end = sequence.prefilled += std::min(prefill_chunk_, sequence.prompt_left());
  const bool is_last = sequence.prompt_left() == 0;
  const bool sample = is_last && sequence.transcript.room() > 0;
  parts_.push_back({.id = sequence.id,
                    .scores = sequence.score_prompt ? end - begin - (is_last ? 1 : 0) : 0,
                    .samples = sample ? 1 : 0});
  return {.slot = sequence.open.slot,
          .position = begin,
          .tokens = {prompt.begin() + begin, prompt.begin() + end},
          .new_pages = sequence.send_pages_covering(is_last && !sample ? end : end + 1),
          .next_token = is_last ? -1 : prompt[end],
          .score = sequence.score_prompt,
          .sample = sample};
}

void Scheduler::finish_prefill(Sequence& sequence, const Part& part, proto::SequenceResult result) const {
  Transcript& transcript = sequence.transcript;
  std::vector<Sample> drawn(result.samples.begin() + part.scores, result.samples.end());
  result.samples.resize(part.scores);
  transcript.add_scores(std::move(result.samples));
  if (sequence.prompt_left() == 0 && !transcript.ended()) transcript.add_samples(std::move(drawn), {});

  // Indexing a chunk at a time keeps a long prompt from stalling the other streams.
  if (lookup_ && !sequence.lookup) sequence.lookup.emplace(transcript.prompt_length());
  if (sequence.lookup) sequence.lookup->extend(transcript.tokens().first(sequence.prefilled));
}

// ---- Rounds ----

proto::Round Scheduler::start_round(const std::vector<Sequence*>& batch) {
  for (Sequence* sequence : batch) grow(*sequence, sequence->pages_needed());
  const int most_drafts = std::min(kMaxSequenceRows, kMaxRoundRows / count(batch)) - 1;
  const int mtp_drafts = mtp_drafts_for(batch);
  proto::Round round;
  for (Sequence* sequence : batch) round.entries.push_back(start_entry(*sequence, most_drafts, mtp_drafts));
  in_round_ = true;
  return round;
}

int Scheduler::mtp_drafts_for(const std::vector<Sequence*>& batch) const {
  if (!mtp_) return 0;
  if (fixed_drafts_) return *fixed_drafts_;
  std::vector<double> chances(batch.size());
  std::ranges::transform(batch, chances.begin(), [](const Sequence* each) { return each->acceptance.chance(); });
  return tuner_.choose(chances);
}

proto::RoundEntry Scheduler::start_entry(Sequence& sequence, int most_drafts, int mtp_drafts) {
  const Transcript& transcript = sequence.transcript;
  // Drafts use free pages, but never cause a swap.
  const int room_in_pages = (count(sequence.pages) + pages_.available()) * kPageTokens - transcript.length();
  most_drafts = std::min({most_drafts, transcript.room() - 1, room_in_pages - 1});

  proto::RoundEntry entry;
  entry.slot = sequence.open.slot;
  entry.keep = std::exchange(sequence.keep, 0);
  entry.position = transcript.length() - 1;
  entry.anchor = transcript.tokens().back();
  if (sequence.lookup) {
    sequence.lookup->extend(transcript.tokens());
    entry.drafts = sequence.lookup->propose(transcript.tokens(), most_drafts);
  }
  if (entry.drafts.empty()) entry.mtp_drafts = std::min(mtp_drafts, most_drafts);

  const int drafts = entry.mtp_drafts + count(entry.drafts);
  const int longest_outcome = transcript.length() + drafts + 1;
  grow(sequence, pages_for(longest_outcome));
  entry.new_pages = sequence.send_pages_covering(longest_outcome);
  parts_.push_back({.id = sequence.id, .samples = drafts + 1, .drafts = drafts, .is_lookup = !entry.drafts.empty()});
  return entry;
}

void Scheduler::finish_entry(Sequence& sequence, const Part& part, proto::SequenceResult result) {
  const int accepted = sequence.transcript.add_samples(std::move(result.samples), result.drafts);
  sequence.keep = accepted + 1;
  if (sequence.lookup && part.is_lookup) {
    sequence.lookup->record(part.drafts, accepted);
  } else {
    sequence.acceptance.record(part.drafts, accepted);
  }
}

// ---- Results ----

std::vector<Delivery> Scheduler::finish_step(proto::StepResult result, double milliseconds) {
  const auto answers = [](const proto::SequenceResult& sequence, const Part& part) {
    return count(sequence.samples) == part.scores + part.samples && count(sequence.drafts) == part.drafts;
  };
  if (!std::ranges::equal(result.sequences, parts_, answers)) throw Error("the workers' reply does not fit its step");
  account_for_time(milliseconds);

  std::vector<Delivery> deliveries;
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    const Part& part = parts_[i];
    const auto sequence = std::ranges::find(running_, part.id, &Sequence::id);
    if (sequence == running_.end()) continue;
    if (in_round_) {
      finish_entry(*sequence, part, std::move(result.sequences[i]));
    } else {
      finish_prefill(*sequence, part, std::move(result.sequences[i]));
    }
    for (Event& event : sequence->transcript.take_events()) deliveries.push_back({part.id, std::move(event)});
    if (sequence->transcript.ended()) cancel(part.id);
  }
  parts_.clear();
  in_round_ = false;
  return deliveries;
}

void Scheduler::account_for_time(double milliseconds) {
  for (Sequence& sequence : running_) sequence.transcript.spend(milliseconds);
  for (Sequence& sequence : waiting_) {
    if (sequence.is_swapped()) sequence.transcript.spend(milliseconds);
  }
  if (in_round_) {
    decode_credit_ms_ -= milliseconds;
    if (std::ranges::none_of(parts_, &Part::is_lookup)) {
      tuner_.record(count(parts_), std::ranges::max(parts_, {}, &Part::drafts).drafts, milliseconds);
    }
  } else if (!parts_.empty()) {
    decode_credit_ms_ = milliseconds * kDecodeShare / (1 - kDecodeShare);
  }
}

}  // namespace tandem::engine
