#include "coordinator/engine/scheduler.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "common/limits.hpp"
#include "coordinator/engine/prefix/cuts.hpp"

namespace tandem::engine {
namespace {

/// Of the time while prompts are being read, running streams get at least this share.
constexpr double kDecodeShare = 0.25;

/// A sequence's end needs no cut, so it is kept if it is even this far beyond the last checkpoint.
constexpr int kLeastEndGain = 16;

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

Scheduler::Scheduler(const cluster::MemoryPlan& plan, const Speculation& speculation, const Vocabulary& vocabulary,
                     CheckpointId first_checkpoint)
    : max_context_(plan.max_context),
      slots_(plan.slots),
      prefill_chunk_(plan.prefill_chunk),
      mtp_(speculation.mtp()),
      lookup_(speculation.lookup),
      fixed_drafts_(speculation.draft_tokens),
      vocabulary_(&vocabulary),
      cache_(plan, first_checkpoint) {}

void Scheduler::add(RequestId id, Request request) {
  waiting_.push_back({.id = id,
                      .open = {.slot = 0, .sampling = request.sampling, .top_logprobs = request.top_logprobs},
                      .score_prompt = request.score_prompt,
                      .uses_cache = cache_.enabled() && !request.score_prompt && !request.bypass_cache,
                      .transcript = Transcript(std::move(request), max_context_, *vocabulary_),
                      .lookup = {},
                      .acceptance = {},
                      .pages = {}});
}

void Scheduler::cancel(RequestId id) {
  if (const auto sequence = std::ranges::find(running_, id, &Sequence::id); sequence != running_.end()) {
    end_sequence(sequence);
  }
  if (const auto sequence = std::ranges::find(waiting_, id, &Sequence::id); sequence != waiting_.end()) {
    if (sequence->is_swapped()) tickets_to_discard_.push_back(id);
    if (id == preparing_) cache_.want_nothing();
    waiting_.erase(sequence);
  }
}

std::optional<cluster::CommandBody> Scheduler::start_step() {
  if (std::optional<cluster::CommandBody> command = choose_step()) return command;
  if (std::optional<proto::Transfer> transfer = cache_.start_transfer()) return *transfer;
  if (cache_.transferring()) return proto::Await{};
  return std::nullopt;
}

std::optional<cluster::CommandBody> Scheduler::choose_step() {
  if (!tickets_to_discard_.empty()) {
    const proto::Discard discard{.ticket = tickets_to_discard_.back()};
    tickets_to_discard_.pop_back();
    return discard;
  }
  // The next request may be the one that needs a checkpoint, so none starts while one is owed.
  cache_.back_up();
  for (auto place = running_.begin(); place != running_.end();) {
    const auto sequence = place++;
    if (!sequence->owes_checkpoint()) continue;
    std::optional<proto::Checkpoint> checkpoint = take_checkpoint(*sequence);
    if (sequence->closing && !sequence->uses_cache) end_sequence(sequence);
    if (checkpoint) return *checkpoint;
  }
  if (std::ranges::none_of(running_, &Sequence::owes_checkpoint)) {
    if (std::optional<cluster::CommandBody> command = admit()) return command;
  }
  if (std::optional<proto::Transfer> transfer = cache_.start_transfer()) return *transfer;
  return choose_computation();
}

std::optional<cluster::CommandBody> Scheduler::choose_computation() {
  if (decoding().empty()) decode_credit_ms_ = 0;
  if (decode_credit_ms_ <= 0) {
    if (Sequence* sequence = choose_prompt()) return start_prefill(*sequence);
  }
  if (decoding().empty()) return std::nullopt;
  if (pages_lacking(0) > cache_.room()) {
    if (std::ranges::any_of(running_, &Sequence::owes_checkpoint)) return std::nullopt;
    if (std::optional<proto::SwapOut> swap = swap_out_for_round()) return *swap;
  }
  cache_.make_room(std::min(cache_.room(), pages_lacking(mtp_ || lookup_ ? kMaxSequenceRows - 1 : 0)));
  if (pages_lacking(0) > cache_.free_pages()) return std::nullopt;
  return start_round(decoding());
}

std::vector<Scheduler::Sequence*> Scheduler::decoding() {
  std::vector<Sequence*> batch;
  for (Sequence& sequence : running_) {
    if (sequence.prompt_left() == 0 && !sequence.closing) batch.push_back(&sequence);
  }
  return batch;
}

// ---- Slots and pages ----

std::optional<cluster::CommandBody> Scheduler::admit() {
  if (running() == slots_) return std::nullopt;
  for (auto place = waiting_.begin(); place != waiting_.end(); ++place) {
    if (follows_leader(*place)) continue;
    const bool may_resume = place->uses_cache && !place->is_swapped();
    const PrefixCache::Hit hit = may_resume ? cache_.find(place->transcript.tokens()) : PrefixCache::Hit{};
    if (may_resume && find_leader(*place, hit.length)) continue;

    // A spare page for each keeps a newcomer from being swapped out again within a few rounds.
    const int spare = running_.empty() ? 0 : running() + 1;
    if (place->pages_needed() - hit.used_pages + spare > cache_.room()) break;
    preparing_ = place->id;
    if (!cache_.prepare(hit, place->pages_needed() - hit.length / kPageTokens)) break;
    return start_sequence(place, hit);
  }
  return std::nullopt;
}

bool Scheduler::follows_leader(const Sequence& sequence) const {
  const auto leader = std::ranges::find(running_, sequence.leader, &Sequence::id);
  return leader != running_.end() && !leader->checkpoints.empty() && leader->checkpoints.front() <= sequence.awaited;
}

bool Scheduler::find_leader(Sequence& sequence, int cached_tokens) const {
  const std::span<const int> prompt = sequence.transcript.tokens();
  for (const Sequence& other : running_) {
    if (other.checkpoints.empty()) continue;
    const int shared = common_length(prompt.first(prompt.size() - 1), other.transcript.tokens());
    const auto beyond = std::ranges::upper_bound(other.checkpoints, shared);
    const int usable = beyond == other.checkpoints.begin() ? 0 : *std::prev(beyond);
    if (usable < cached_tokens + kCutTokens) continue;
    sequence.leader = other.id;
    sequence.awaited = usable;
    return true;
  }
  return false;
}

cluster::CommandBody Scheduler::start_sequence(Place place, const PrefixCache::Hit& hit) {
  Sequence& sequence = *place;
  sequence.open.slot = free_slot();
  sequence.leader = 0;
  if (sequence.is_swapped()) {
    running_.splice(running_.end(), waiting_, place);
    grow(sequence, sequence.pages_needed());
    return proto::SwapIn{.slot = sequence.open.slot,
                         .ticket = sequence.id,
                         .pages = {sequence.pages.begin(), sequence.pages.begin() + sequence.pages_sent}};
  }
  if (sequence.uses_cache) plan_prompt(sequence, hit);
  running_.splice(running_.end(), waiting_, place);
  if (hit.length > 0) return resume(sequence, hit);
  grow(sequence, sequence.pages_needed());
  return sequence.open;
}

void Scheduler::plan_prompt(Sequence& sequence, const PrefixCache::Hit& hit) const {
  const std::span<const int> prompt = sequence.transcript.tokens();
  int shared = hit.shared;  // Prompts that are being read are as good as cached.
  for (const Sequence& other : running_) {
    if (!other.checkpoints.empty()) shared = std::max(shared, common_length(prompt, other.transcript.tokens()));
  }
  sequence.checkpoints = plan_checkpoints(prompt, hit.length, shared, {prefill_chunk_, vocabulary_->message_start});
  sequence.transcript.note_cache_use(hit.length, hit.shared);
}

proto::Resume Scheduler::resume(Sequence& sequence, const PrefixCache::Hit& hit) {
  PrefixCache::Resumption found = cache_.resume(hit, sequence.id);
  sequence.lineage = std::move(found.lineage);
  sequence.inherited = sequence.lineage.size();
  sequence.pages = std::move(found.pages);
  sequence.prefilled = sequence.committed = sequence.last_checkpoint = hit.length;
  grow(sequence, sequence.pages_needed());
  return {.open = sequence.open,
          .length = hit.length,
          .pages = sequence.send_pages_covering(hit.length + 1),
          .state_pages = std::move(found.state_pages),
          .next_token = sequence.transcript.tokens()[hit.length]};
}

int Scheduler::free_slot() const {
  int slot = 0;
  while (std::ranges::any_of(running_, [&](const Sequence& other) { return other.open.slot == slot; })) ++slot;
  return slot;
}

int Scheduler::pages_lacking(int drafts) const {
  int lacking = 0;
  for (const Sequence& sequence : running_) {
    if (sequence.prompt_left() > 0 || sequence.closing) continue;
    const int longest = sequence.transcript.length() + std::min(sequence.transcript.room(), drafts + 1);
    lacking += std::max(0, pages_for(longest) - count(sequence.pages));
  }
  return lacking;
}

std::optional<proto::SwapOut> Scheduler::swap_out_for_round() {
  while (pages_lacking(0) > cache_.room()) {
    Sequence& youngest = running_.back();
    release_pages(youngest);
    waiting_.splice(waiting_.begin(), running_, std::prev(running_.end()));
    if (youngest.is_swapped()) {
      youngest.committed += youngest.keep;
      return proto::SwapOut{.slot = youngest.open.slot, .keep = std::exchange(youngest.keep, 0), .ticket = youngest.id};
    }
  }
  return std::nullopt;
}

void Scheduler::grow(Sequence& sequence, int pages) {
  while (count(sequence.pages) < pages) sequence.pages.push_back(cache_.allocate());
}

void Scheduler::release_pages(Sequence& sequence) {
  for (const int page : std::exchange(sequence.pages, {})) cache_.release(page);
}

// ---- Checkpoints ----

void Scheduler::end_sequence(Place place) {
  if (place->transcript.failed())
    cache_.forget(std::span(place->lineage).subspan(std::min(place->inherited, place->lineage.size())));
  place->closing = true;
  if (place->uses_cache && !place->transcript.failed()) return;
  // Whatever the step under way does with the slot and the pages, it is over before a later command reuses them.
  release_pages(*place);
  running_.erase(place);
}

std::optional<proto::Checkpoint> Scheduler::take_checkpoint(Sequence& sequence) {
  // A reply's last token is left out even if it was a draft, so that drafts do not change where the next turn resumes.
  const int length = sequence.keep > 0 ? sequence.transcript.length() - 1 : sequence.committed;
  const std::span<const int> tokens = sequence.transcript.tokens().first(length);
  // The MTP layer has not read the end of a prompt that no token follows.
  const bool is_useful = length < sequence.transcript.length() &&
                         length >= std::max(kCutTokens, sequence.last_checkpoint + kLeastEndGain) &&
                         !cache_.refresh(tokens, sequence.id);
  if (is_useful && !cache_.make_room_for_state()) return std::nullopt;

  sequence.last_checkpoint = length;
  if (sequence.closing) {
    sequence.uses_cache = false;
  } else {
    sequence.checkpoints.erase(sequence.checkpoints.begin());
  }
  if (!is_useful) return std::nullopt;
  return proto::Checkpoint{.slot = sequence.open.slot,
                           .keep = length - sequence.committed,
                           .length = length,
                           .state_pages = cache_.add(tokens, sequence.pages, sequence.lineage, sequence.id)};
}

// ---- Prefill ----

Scheduler::Sequence* Scheduler::choose_prompt() {
  // The oldest prompt and the shortest take turns, so a long one neither blocks the others nor starves.
  Sequence* chosen = nullptr;
  for (Sequence& sequence : running_) {
    if (sequence.prompt_left() == 0 || sequence.owes_checkpoint()) continue;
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
  const int next_cut = sequence.checkpoints.empty() ? count(prompt) : sequence.checkpoints.front();
  const int end = sequence.committed = sequence.prefilled = std::min(begin + prefill_chunk_, next_cut);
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
  const int room_in_pages = (count(sequence.pages) + cache_.free_pages()) * kPageTokens - transcript.length();
  most_drafts = std::min({most_drafts, transcript.room() - 1, room_in_pages - 1});

  proto::RoundEntry entry;
  entry.slot = sequence.open.slot;
  entry.keep = std::exchange(sequence.keep, 0);
  entry.position = sequence.committed = transcript.length() - 1;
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
  if (cache_.transferring() && !result.transferring) cache_.finish_transfer(result.failed_moves);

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
    for (Event& event : sequence->transcript.take_events()) {
      if (!sequence->closing) deliveries.push_back({part.id, std::move(event)});
    }
    if (sequence->transcript.ended()) end_sequence(sequence);
  }
  parts_.clear();
  in_round_ = false;
  return deliveries;
}

void Scheduler::account_for_time(double milliseconds) {
  for (Sequence& sequence : running_) sequence.transcript.spend(milliseconds);
  for (Sequence& sequence : waiting_) {
    if (sequence.is_swapped() || sequence.id == preparing_) sequence.transcript.spend(milliseconds);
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
