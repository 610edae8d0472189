#include "coordinator/engine/schedule/scheduler.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "common/limits.hpp"
#include "coordinator/engine/cache/cuts.hpp"

namespace tandem::engine {
namespace {

/// Of the time while prompts are being read, running streams get at least this share.
constexpr double kDecodeShare = 0.25;

template <typename Range>
int count(const Range& range) {
  return static_cast<int>(range.size());
}

}  // namespace

Scheduler::Scheduler(const cluster::MemoryPlan& plan, const Speculation& speculation, const Vocabulary& vocabulary,
                     CheckpointId first_checkpoint)
    : plan_(plan),
      vocabulary_(&vocabulary),
      cache_(plan, first_checkpoint),
      window_(plan, vocabulary, commands_),
      rounds_(speculation) {}

void Scheduler::add(RequestId id, Request request) {
  const int context = context_for(request.prompt, plan_, *vocabulary_);
  waiting_.emplace_back(id, std::move(request), context, *vocabulary_).uses_cache &= cache_.enabled();
}

void Scheduler::cancel(RequestId id) {
  if (const auto sequence = std::ranges::find(running_, id, &Sequence::id); sequence != running_.end()) {
    end_sequence(sequence);
  }
  if (const auto sequence = std::ranges::find(waiting_, id, &Sequence::id); sequence != waiting_.end()) {
    if (sequence->is_swapped()) tickets_to_discard_.push_back(id);
    if (id == preparing_) cache_.want_nothing();
    window_.forget(*sequence);
    waiting_.erase(sequence);
  }
}

std::optional<Delivery> Scheduler::recover(const std::string& cause) {
  std::optional<Delivery> verdict;
  if (Sequence* culprit = blame_.note_fault(running_); culprit != nullptr && !culprit->closing) {
    verdict = {culprit->id, Failure{"this request brought the workers down twice: " + cause}};
    culprit->closing = true;
  }
  running_.remove_if([](const Sequence& sequence) { return sequence.closing; });
  waiting_.splice(waiting_.begin(), running_);
  for (Sequence& sequence : waiting_) sequence.start_over();

  commands_.clear();
  cache_.clear(plan_);
  window_ = Window(plan_, *vocabulary_, commands_);
  tickets_to_discard_.clear();
  encoded_picture_ = 0;
  shares_.clear();
  in_round_ = false;
  return verdict;
}

std::vector<RequestProgress> Scheduler::progress() const {
  using enum RequestProgress::Phase;
  std::vector<RequestProgress> all;
  const auto add = [&](const Sequence& sequence, RequestProgress::Phase phase) {
    const Finish& summary = sequence.transcript.summary();
    all.push_back({sequence.id, phase, summary.prompt_tokens, std::min(sequence.prefilled, summary.prompt_tokens),
                   summary.cache.cached_tokens, summary.completion_tokens});
  };
  for (const Sequence& sequence : running_) {
    if (!sequence.closing) add(sequence, sequence.prompt_left() > 0 ? kReading : kWriting);
  }
  for (const Sequence& sequence : waiting_) add(sequence, sequence.started ? kSwapped : kQueued);
  return all;
}

// ---- The next step ----

std::optional<cluster::CommandBody> Scheduler::start_step() {
  if (commands_.empty()) {
    if (std::optional<cluster::CommandBody> chosen = choose_step()) commands_.push_back(std::move(*chosen));
  }
  if (commands_.empty()) {
    if (std::optional<proto::Transfer> transfer = cache_.start_transfer()) return *transfer;
    if (cache_.transferring()) return proto::Await{};
    return std::nullopt;
  }
  cluster::CommandBody command = std::move(commands_.front());
  commands_.pop_front();
  blame_.start_step(command, running_);
  return command;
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
    if (sequence->windowed) {
      window_.close(*sequence);
      sequence->release_pages(cache_);
      running_.erase(sequence);
      continue;
    }
    std::optional<proto::Checkpoint> checkpoint = take_checkpoint(*sequence);
    if (sequence->closing && !sequence->uses_cache) end_sequence(sequence);
    if (checkpoint) return *checkpoint;
  }
  if (park_outgrown()) return std::nullopt;
  if (std::ranges::none_of(running_, &Sequence::owes_checkpoint)) {
    if (std::optional<cluster::CommandBody> command = admit(); command || !commands_.empty()) return command;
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
  cache_.make_room(std::min(cache_.room(), pages_lacking(rounds_.most_drafts())));
  if (pages_lacking(0) > cache_.free_pages()) return std::nullopt;
  return start_round();
}

std::vector<Sequence*> Scheduler::decoding() {
  std::vector<Sequence*> batch;
  for (Sequence& sequence : running_) {
    if (sequence.is_decoding()) batch.push_back(&sequence);
  }
  return batch;
}

// ---- Slots and pages ----

std::optional<cluster::CommandBody> Scheduler::admit() {
  if (running() == plan_.slots) return std::nullopt;
  const bool window_is_taken = std::ranges::any_of(running_, [&](const Sequence& each) { return outgrows_pool(each); });
  for (auto place = waiting_.begin(); place != waiting_.end(); ++place) {
    if (follows_leader(*place) || (window_is_taken && outgrows_pool(*place))) continue;
    const bool may_resume = place->uses_cache && !place->is_swapped();
    PrefixCache::Hit hit = may_resume ? cache_.find(place->transcript.keys()) : PrefixCache::Hit{};
    int archived = outgrows_pool(*place) && !place->is_swapped() ? window_.find(*place) : 0;
    if (archived < hit.length) archived = 0;
    if (archived > 0) hit = {};
    if (may_resume && archived == 0 && find_leader(*place, hit.length)) continue;

    // A spare page for each keeps a newcomer from being swapped out again within a few rounds.
    const int spare = running_.empty() ? 0 : running() + 1;
    const int pages = pages_to_start(*place, hit.length);
    if (pages - hit.used_pages + spare > cache_.room()) break;
    preparing_ = place->id;
    place->hit_tier = std::max(place->hit_tier, hit.tier);
    if (!cache_.prepare(hit, pages - hit.length / kPageTokens)) break;
    if (archived == 0) return start_sequence(place, hit);
    start_windowed(place, archived);
    break;
  }
  return std::nullopt;
}

int Scheduler::pages_to_start(const Sequence& sequence, int cached_tokens) const {
  if (!outgrows_pool(sequence)) return sequence.pages_needed();
  return std::max({plan_.window.pages, sequence.pages_sent, pages_for(cached_tokens + 1)});
}

bool Scheduler::follows_leader(const Sequence& sequence) const {
  const auto leader = std::ranges::find(running_, sequence.leader, &Sequence::id);
  return leader != running_.end() && !leader->checkpoints.empty() && leader->checkpoints.front() <= sequence.awaited;
}

bool Scheduler::find_leader(Sequence& sequence, int cached_tokens) const {
  const std::span<const int> prompt = sequence.transcript.keys();
  for (const Sequence& other : running_) {
    if (other.checkpoints.empty()) continue;
    const int shared = common_length(prompt.first(prompt.size() - 1), other.transcript.keys());
    const auto beyond = std::ranges::upper_bound(other.checkpoints, shared);
    const int usable = beyond == other.checkpoints.begin() ? 0 : *std::prev(beyond);
    if (usable < cached_tokens + kCutTokens) continue;
    sequence.leader = other.id;
    sequence.awaited = usable;
    return true;
  }
  return false;
}

void Scheduler::take_slot(Place place) {
  place->open.slot = free_slot();
  place->leader = 0;
  place->started = true;
  running_.splice(running_.end(), waiting_, place);
}

cluster::CommandBody Scheduler::start_sequence(Place place, const PrefixCache::Hit& hit) {
  Sequence& sequence = *place;
  if (sequence.uses_cache && !sequence.is_swapped()) plan_prompt(sequence, hit);
  take_slot(place);
  if (hit.length > 0) return resume(sequence, hit);
  sequence.grow(cache_, pages_to_start(sequence, 0));
  if (!sequence.is_swapped()) return sequence.open_command();
  return proto::SwapIn{.slot = sequence.open.slot,
                       .ticket = sequence.id,
                       .pages = {sequence.pages.begin(), sequence.pages.begin() + sequence.pages_sent}};
}

void Scheduler::start_windowed(Place place, int archived_tokens) {
  if (!place->started) place->transcript.note_archive_use(archived_tokens);
  take_slot(place);
  place->grow(cache_, plan_.window.pages);
  window_.start(*place);
}

bool Scheduler::park_outgrown() {
  const auto place = std::ranges::find_if(running_, [&](const Sequence& each) {
    return !each.windowed && !each.owes_checkpoint() && outgrows_pool(each) &&
           each.checkpoint_length() >= parking_length();
  });
  if (place == running_.end()) return false;
  window_.park(*place);
  place->release_pages(cache_);
  place->start_over();
  waiting_.splice(waiting_.begin(), running_, place);
  return true;
}

void Scheduler::plan_prompt(Sequence& sequence, const PrefixCache::Hit& hit) const {
  const std::span<const int> prompt = sequence.transcript.keys();
  int shared = hit.shared;  // Prompts that are being read are as good as cached.
  for (const Sequence& other : running_) {
    if (!other.checkpoints.empty()) shared = std::max(shared, common_length(prompt, other.transcript.keys()));
  }
  sequence.checkpoints =
      plan_checkpoints(prompt, hit.length, shared, {plan_.prefill_chunk, vocabulary_->message_start});
  if (outgrows_pool(sequence))
    std::erase_if(sequence.checkpoints, [&](int length) { return length > parking_length(); });
  if (!sequence.started) sequence.transcript.note_cache_use(hit.length, hit.shared, sequence.hit_tier);
}

proto::Resume Scheduler::resume(Sequence& sequence, const PrefixCache::Hit& hit) {
  PrefixCache::Resumption found = cache_.resume(hit, sequence.id);
  sequence.lineage = std::move(found.lineage);
  sequence.inherited = sequence.lineage.size();
  sequence.pages = std::move(found.pages);
  sequence.prefilled = sequence.committed = sequence.last_checkpoint = hit.length;
  sequence.grow(cache_, pages_to_start(sequence, hit.length));
  return {.open = sequence.open_command(),
          .length = hit.length,
          .pages = sequence.send_pages_covering(hit.length + 1),
          .state_pages = std::move(found.state_pages),
          .next_token = sequence.transcript.tokens()[hit.length],
          .rope_offset = sequence.transcript.pictures().rope_offset(hit.length)};
}

int Scheduler::free_slot() const {
  int slot = 0;
  while (std::ranges::any_of(running_, [&](const Sequence& other) { return other.open.slot == slot; })) ++slot;
  return slot;
}

int Scheduler::pages_lacking(int drafts) const {
  int lacking = 0;
  for (const Sequence& sequence : running_) {
    if (!sequence.is_decoding() || sequence.windowed) continue;
    const int longest = sequence.transcript.length() + std::min(sequence.transcript.room(), drafts + 1);
    lacking += std::max(0, pages_for(longest) - count(sequence.pages));
  }
  return lacking;
}

std::optional<proto::SwapOut> Scheduler::swap_out_for_round() {
  while (pages_lacking(0) > cache_.room()) {
    auto place = std::prev(running_.end());
    if (place->windowed) --place;
    Sequence& youngest = *place;
    youngest.release_pages(cache_);
    waiting_.splice(waiting_.begin(), running_, place);
    if (youngest.is_swapped()) {
      youngest.committed += youngest.keep;
      return proto::SwapOut{.slot = youngest.open.slot, .keep = std::exchange(youngest.keep, 0), .ticket = youngest.id};
    }
    youngest.start_over();
  }
  return std::nullopt;
}

// ---- Checkpoints ----

void Scheduler::end_sequence(Place place) {
  if (place->transcript.failed())
    cache_.forget(std::span(place->lineage).subspan(std::min(place->inherited, place->lineage.size())));
  place->closing = true;
  if (place->windowed || (place->uses_cache && !place->transcript.failed())) return;
  // Whatever the step under way does with the slot and the pages, it is over before a later command reuses them.
  place->release_pages(cache_);
  running_.erase(place);
}

std::optional<proto::Checkpoint> Scheduler::take_checkpoint(Sequence& sequence) {
  const int length = sequence.checkpoint_length();
  const std::span<const int> tokens = sequence.transcript.keys().first(length);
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

Sequence* Scheduler::choose_prompt() {
  // The oldest prompt and the shortest take turns, so a long one neither blocks the others nor starves.
  Sequence* chosen = nullptr;
  for (Sequence& sequence : running_) {
    if (sequence.prompt_left() == 0 || sequence.owes_checkpoint()) continue;
    if (sequence.transcript.pictures().is_split_at(sequence.prefilled)) return &sequence;  // It is encoded already.
    if (chosen == nullptr || (shortest_prompt_next_ && sequence.prompt_left() < chosen->prompt_left())) {
      chosen = &sequence;
    }
  }
  if (chosen != nullptr) shortest_prompt_next_ = !shortest_prompt_next_;
  return chosen;
}

proto::Prefill Scheduler::start_prefill(Sequence& sequence) {
  std::optional<proto::Prefill> probe = sequence.windowed ? window_.start_probe(sequence) : std::nullopt;
  if (probe) shares_.push_back({.id = sequence.id, .ratings = count(probe->pages_to_rate)});
  proto::Prefill prefill = probe ? std::move(*probe) : start_chunk(sequence);
  sequence.transcript.pictures().describe(prefill, encoded_picture_);
  return prefill;
}

proto::Prefill Scheduler::start_chunk(Sequence& sequence) {
  const std::span<const int> prompt = sequence.transcript.tokens();
  const int begin = sequence.prefilled;
  const int next_cut = !sequence.checkpoints.empty() ? sequence.checkpoints.front()
                       : outgrows_pool(sequence)     ? parking_length()
                                                     : sequence.to_read;
  const int end = sequence.windowed ? window_.prepare_chunk(sequence) : std::min(begin + plan_.prefill_chunk, next_cut);
  sequence.committed = sequence.prefilled = end;
  const bool is_last = sequence.prompt_left() == 0;
  const bool sample = is_last && sequence.transcript.room() > 0;
  shares_.push_back({.id = sequence.id,
                     .scores = sequence.score_prompt ? end - begin - (is_last ? 1 : 0) : 0,
                     .samples = sample ? 1 : 0,
                     .first_scored = begin + 1});
  return {.slot = sequence.open.slot,
          .position = begin,
          .tokens = {prompt.begin() + begin, prompt.begin() + end},
          .new_pages = sequence.send_pages_covering(is_last && !sample ? end : end + 1),
          .next_token = is_last ? -1 : prompt[end],
          .score = sequence.score_prompt,
          .sample = sample,
          .mask = sample ? sequence.transcript.mask() : proto::TokenMask()};
}

void Scheduler::finish_prefill(Sequence& sequence, const Share& share, proto::StepResult& result) {
  if (share.ratings > 0) return window_.finish_probe(sequence, result.page_ratings);
  Transcript& transcript = sequence.transcript;
  std::vector<Sample>& samples = result.sequences[0].samples;
  std::vector<Sample> drawn(samples.begin() + share.scores, samples.end());
  samples.resize(share.scores);
  transcript.add_scores(share.first_scored, std::move(samples));
  if (sequence.prompt_left() == 0 && !transcript.ended()) transcript.add_samples(std::move(drawn), {});
  rounds_.index_prompt(sequence);
}

// ---- Rounds and results ----

proto::Round Scheduler::start_round() {
  std::vector<Sequence*> batch = decoding();
  const auto suspect = std::ranges::find_if(batch, [](const Sequence* each) { return Blame::runs_alone(*each); });
  if (suspect != batch.end()) batch = {*suspect};
  for (Sequence* sequence : batch) {
    const Transcript& transcript = sequence->transcript;
    if (sequence->windowed)
      window_.slide(*sequence, transcript.length() + std::min(transcript.room(), kMaxSequenceRows));
  }
  in_round_ = true;
  return rounds_.start(batch, cache_, shares_);
}

std::vector<Delivery> Scheduler::finish_step(proto::StepResult result, double milliseconds) {
  const auto answers = [&](const proto::SequenceResult& sequence, const Share& share) {
    return count(sequence.samples) == share.scores + share.samples && count(sequence.drafts) == share.drafts &&
           count(result.page_ratings) == share.ratings;
  };
  if (commands_.empty() && !std::ranges::equal(result.sequences, shares_, answers)) {
    throw Error("the workers' reply does not fit its step");
  }
  blame_.finish_step(running_);
  spend(milliseconds);
  if (!commands_.empty()) return {};
  if (cache_.transferring() && !result.transferring) cache_.finish_transfer(result.failed_moves);

  if (in_round_) {
    decode_credit_ms_ -= milliseconds;
    rounds_.record_time(shares_, milliseconds);
  } else if (!shares_.empty()) {
    decode_credit_ms_ = milliseconds * kDecodeShare / (1 - kDecodeShare);
  }
  std::vector<Delivery> deliveries;
  for (std::size_t i = 0; i < shares_.size(); ++i) {
    const Share& share = shares_[i];
    const auto sequence = std::ranges::find(running_, share.id, &Sequence::id);
    if (sequence == running_.end()) continue;
    if (in_round_) {
      Rounds::finish(*sequence, share, std::move(result.sequences[i]));
    } else {
      finish_prefill(*sequence, share, result);
    }
    for (Event& event : sequence->transcript.take_events()) {
      if (!sequence->closing) deliveries.push_back({share.id, std::move(event)});
    }
    if (sequence->transcript.ended()) end_sequence(sequence);
  }
  shares_.clear();
  in_round_ = false;
  return deliveries;
}

void Scheduler::spend(double milliseconds) {
  for (Sequence& sequence : running_) sequence.transcript.spend(milliseconds);
  for (Sequence& sequence : waiting_) {
    if (sequence.started || sequence.id == preparing_) sequence.transcript.spend(milliseconds);
  }
}

}  // namespace tandem::engine
