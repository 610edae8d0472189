#include "coordinator/engine/schedule/scheduler.hpp"

#include <algorithm>
#include <iterator>
#include <limits>

#include "coordinator/engine/cache/cuts.hpp"
#include "coordinator/engine/window/window_view.hpp"

namespace tandem::engine {
namespace {

/// A reply's end needs no cut, so it is kept if it is even this far beyond the last checkpoint.
constexpr int kLeastEndGain = 16;
constexpr const char* kNoRoomToSwap =
    "the KV pages are full, and host memory has no room to set this request aside; try again shortly, or start the "
    "server with more free memory or a lower --max-concurrency";

template <typename Range>
int count(const Range& range) {
  return static_cast<int>(range.size());
}

/// For a round in which each sequence has up to `drafts`.
int pages_lacking(std::span<Sequence* const> batch, int drafts) {
  int lacking = 0;
  for (const Sequence* each : batch) {
    lacking += each->view->pages_lacking(each->transcript.length() + std::min(each->transcript.room(), drafts + 1));
  }
  return lacking;
}

/// Agents send a call back reordered or with defaults filled in, which must not cost the reasoning before it.
void plan_call_checkpoint(Sequence& sequence) {
  const int length = sequence.checkpoint_length();
  if (sequence.transcript.opens_call() && length >= sequence.last_checkpoint + kCutTokens &&
      sequence.cache_namespace(sequence.view->is_window()) == Namespace{}) {
    sequence.checkpoints = {length};
  }
}

}  // namespace

Scheduler::Scheduler(const plan::MemoryPlan& plan, const Speculation& speculation, const Vocabulary& vocabulary,
                     CheckpointId first_checkpoint)
    : plan_(plan), vocabulary_(&vocabulary), cache_(plan, first_checkpoint), rounds_(speculation, vocabulary) {}

void Scheduler::add(RequestId id, Request request) {
  const int context = context_for(request.prompt, plan_, *vocabulary_);
  waiting_.emplace_back(id, std::move(request), context, *vocabulary_).uses_cache &= plan_.prefix_reuse;
}

void Scheduler::cancel(RequestId id) {
  if (const auto place = std::ranges::find(running_, id, &Sequence::id); place != running_.end()) close(place);
  if (const auto place = std::ranges::find(waiting_, id, &Sequence::id); place != waiting_.end()) {
    if (id == preparing_) cache_.want_nothing();
    remove(waiting_, place);
  }
}

std::vector<MaskOrder> Scheduler::take_mask_orders() {
  std::vector<MaskOrder> orders;
  for (Sequence& sequence : running_) {
    if (sequence.phase == Phase::kClosing) continue;
    if (auto constraint = sequence.transcript.take_mask_order()) orders.push_back({sequence.id, std::move(constraint)});
  }
  return orders;
}

void Scheduler::add_mask(FinishedMask finished) {
  for (std::list<Sequence>* list : {&running_, &waiting_}) {
    const auto place = std::ranges::find(*list, finished.id, &Sequence::id);
    if (place == list->end() || place->phase == Phase::kClosing) continue;
    if (!finished.mask.empty()) return place->transcript.set_mask(std::move(finished.mask));
    deliveries_.push_back({finished.id, Failure{"no token can continue the constrained output; loosen its schema"}});
    return cancel(finished.id);
  }
}

std::optional<Delivery> Scheduler::recover(const std::string& cause) {
  std::optional<Delivery> verdict;
  if (Sequence* culprit = blame_.note_fault(running_); culprit != nullptr && culprit->phase != Phase::kClosing) {
    verdict = {culprit->id, Failure{"this request brought the workers down twice: " + cause}};
    culprit->phase = Phase::kClosing;
  }
  running_.remove_if([](const Sequence& sequence) { return sequence.phase == Phase::kClosing; });
  while (!running_.empty()) requeue(std::prev(running_.end()), Phase::kRequeued);
  for (Sequence& sequence : waiting_) {
    if (sequence.phase == Phase::kSwapped) sequence.phase = Phase::kRequeued;
    sequence.start_over();
  }
  commands_.clear();
  cache_.clear(plan_);
  encoded_picture_ = 0;
  chunk_.reset();
  expected_.clear();
  step_ = Step::kOther;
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
    if (sequence.phase != Phase::kClosing) add(sequence, sequence.phase == Phase::kPrefill ? kReading : kWriting);
  }
  for (const Sequence& sequence : waiting_) add(sequence, sequence.phase == Phase::kQueued ? kQueued : kSwapped);
  return all;
}

// ---- The next step ----

std::optional<proto::CommandBody> Scheduler::start_step() {
  if (commands_.empty()) choose_step();
  if (commands_.empty()) {
    if (std::optional<proto::Copy> transfer = cache_.start_transfer()) return *transfer;
    if (cache_.transferring()) return proto::Await{};
    if (!deliveries_.empty()) return proto::Ping{};
    return std::nullopt;
  }
  proto::CommandBody command = std::move(commands_.front());
  commands_.pop_front();
  blame_.start_step(command, running_);
  return command;
}

void Scheduler::queue(Commands commands) { std::ranges::move(commands, std::back_inserter(commands_)); }

void Scheduler::choose_step() {
  cache_.back_up();
  Batch ready;
  for (auto next = running_.begin(); next != running_.end();) {
    if (const auto place = next++; prepare(place)) ready.push_back(&*place);
    if (!commands_.empty()) return;
  }
  // The next request may be the one that needs a checkpoint, so none starts while one is owed.
  if (count(ready) == running()) admit();
  if (!commands_.empty()) return;
  if (std::optional<proto::Copy> transfer = cache_.start_transfer()) return commands_.push_back(std::move(*transfer));
  choose_computation(ready);
}

void Scheduler::choose_computation(const Batch& ready) {
  Batch batch = ready;
  std::erase_if(batch,
                [](const Sequence* each) { return each->phase != Phase::kDecode || each->transcript.awaits_mask(); });
  if (batch.empty()) pacer_.settle();
  if (!chunk_ && !pacer_.owes_rounds()) {
    if (Sequence* sequence = choose_prompt(ready)) chunk_ = plan_chunk(*sequence);
  }
  const bool lacks_pages = pages_lacking(batch, 0) > cache_.room();
  // A sequence cannot be swapped out in the middle of a chunk, so one that has begun ends first.
  if (chunk_ && (lacks_pages || !pacer_.owes_rounds())) return run_chunk(!batch.empty() && !lacks_pages);
  if (batch.empty()) return;
  if (lacks_pages) {
    if (count(ready) < running()) return;  // One of the others may be about to free its pages.
    preempt();
    return choose_step();
  }
  cache_.make_room(Tier::kGpu, std::min(cache_.room(), pages_lacking(batch, rounds_.most_drafts())));
  if (pages_lacking(batch, 0) <= cache_.free_pages()) commands_.emplace_back(start_round(std::move(batch)));
}

// ---- Getting a slot ----

void Scheduler::admit() {
  if (running() == plan_.slots) return;
  const bool window_is_taken = std::ranges::any_of(running_, [&](const Sequence& each) { return outgrows_pool(each); });
  for (auto place = waiting_.begin(); place != waiting_.end(); ++place) {
    if (follows_leader(*place) || (window_is_taken && outgrows_pool(*place))) continue;
    const PrefixCache::Hit hit = find_hit(*place);
    if (place->cache_namespace(hit.windowed) == Namespace{} && find_leader(*place, hit.length)) continue;

    const int inherited = hit.windowed ? 0 : hit.length / kPageTokens;
    const int pages =
        outgrows_pool(*place) ? std::max(plan_.window.pages, inherited + 1) : pages_for(place->least_tokens());
    // A spare page for each keeps a newcomer from being swapped out again within a few rounds.
    const int spare = running_.empty() ? 0 : running() + 1;
    if (pages - hit.used_pages + spare > cache_.room()) return;
    preparing_ = place->id;
    place->hit_tier = std::max(place->hit_tier, hit.tier);
    if (cache_.prepare(hit, pages - inherited)) start(place, hit, pages);
    return;
  }
}

PrefixCache::Hit Scheduler::find_hit(const Sequence& sequence) {
  const std::span<const int> tokens = sequence.transcript.cache_tokens();
  // The disk may hold longer checkpoints than the pool does, from a run with other flags.
  const int fitting = std::min(count(tokens), plan_.pages * kPageTokens);
  const PrefixCache::Hit dense = cache_.find(tokens.first(fitting), sequence.cache_namespace(false));
  if (!outgrows_pool(sequence)) return dense;
  const PrefixCache::Hit windowed = cache_.find(tokens, sequence.cache_namespace(true));
  return windowed.length >= std::max(dense.length, 1) ? windowed : dense;
}

bool Scheduler::follows_leader(const Sequence& sequence) const {
  const auto leader = std::ranges::find(running_, sequence.leader, &Sequence::id);
  return leader != running_.end() && !leader->checkpoints.empty() && leader->checkpoints.front() <= sequence.awaited;
}

bool Scheduler::find_leader(Sequence& sequence, int cached_tokens) const {
  const std::span<const int> prompt = sequence.transcript.cache_tokens();
  for (const Sequence& other : running_) {
    if (other.checkpoints.empty() || other.view->is_window()) continue;
    const int shared = common_length(prompt.first(prompt.size() - 1), other.transcript.cache_tokens());
    const auto beyond = std::ranges::upper_bound(other.checkpoints, shared);
    const int usable = beyond == other.checkpoints.begin() ? 0 : *std::prev(beyond);
    if (usable < cached_tokens + kCutTokens) continue;
    sequence.leader = other.id;
    sequence.awaited = usable;
    return true;
  }
  return false;
}

void Scheduler::start(Place place, const PrefixCache::Hit& hit, int pages) {
  Sequence& sequence = *place;
  const bool was_swapped = sequence.phase == Phase::kSwapped;
  if (sequence.phase == Phase::kQueued && sequence.uses_cache) {
    sequence.transcript.note_cache_use(hit.length, hit.shared, sequence.hit_tier);
    counts_.cached_tokens += hit.length;
  }
  if (!was_swapped) sequence.prefilled = sequence.committed = sequence.last_checkpoint = hit.length;
  if (sequence.cache_namespace(hit.windowed) == Namespace{}) plan_prompt(sequence, hit);

  sequence.open.slot = free_slot();
  sequence.leader = 0;
  sequence.phase = sequence.prompt_left() > 0 ? Phase::kPrefill : Phase::kDecode;
  running_.splice(running_.end(), waiting_, place);
  if (hit.windowed) {
    sequence.view = std::make_unique<WindowView>(sequence, cache_, plan_, *vocabulary_);
  } else {
    const int last_cut = outgrows_pool(sequence) ? parking_length() : std::numeric_limits<int>::max();
    sequence.view = std::make_unique<DenseView>(sequence, cache_, plan_, last_cut);
  }
  queue(sequence.view->start(hit, pages));
  // Only after it has its own pages, none of which may be one that the Restore reads.
  if (was_swapped) cache_.forget(sequence.id, false);
}

void Scheduler::plan_prompt(Sequence& sequence, const PrefixCache::Hit& hit) const {
  const std::span<const int> prompt = sequence.transcript.cache_tokens();
  sequence.checkpoints =
      plan_checkpoints(prompt, hit.length, hit.shared, {plan_.prefill_chunk, vocabulary_->message_start});
  if (outgrows_pool(sequence))
    std::erase_if(sequence.checkpoints, [&](int length) { return length > parking_length(); });
}

int Scheduler::free_slot() const {
  int slot = 0;
  while (std::ranges::any_of(running_, [&](const Sequence& other) { return other.open.slot == slot; })) ++slot;
  return slot;
}

bool Scheduler::outgrows_pool(const Sequence& sequence) const {
  return pages_for(sequence.least_tokens()) > plan_.pages;
}

// ---- Checkpoints, and giving up a slot ----

bool Scheduler::prepare(Place place) {
  Sequence& sequence = *place;
  if (chunk_ && chunk_->expected.id == sequence.id) return true;
  if (!sequence.owes_checkpoint() && !sequence.view->is_window() && outgrows_pool(sequence) &&
      sequence.checkpoint_length() >= parking_length()) {
    sequence.view = std::make_unique<WindowView>(sequence, cache_, plan_, *vocabulary_);
    sequence.phase = Phase::kParking;
  }
  if (!sequence.owes_checkpoint()) {
    std::optional<Commands> slide = sequence.view->slide();
    if (slide) queue(std::move(*slide));
    return slide.has_value();
  }

  std::optional<Commands> saving = is_worth_a_checkpoint(sequence) ? sequence.view->checkpoint() : Commands{};
  if (!saving) return false;
  queue(std::move(*saving));
  switch (sequence.phase) {
    case Phase::kSwapping:
      ++counts_.swaps;
      requeue(place, Phase::kSwapped);
      return false;
    case Phase::kParking:
      requeue(place, Phase::kRequeued);
      return false;
    case Phase::kClosing:
      remove(running_, place);
      return false;
    default:
      sequence.last_checkpoint = sequence.checkpoints.front();
      sequence.checkpoints.erase(sequence.checkpoints.begin());
      return commands_.empty() && prepare(place);
  }
}

bool Scheduler::is_worth_a_checkpoint(const Sequence& sequence) {
  if (sequence.phase == Phase::kSwapping || sequence.phase == Phase::kParking) return true;
  const int length = sequence.checkpoint_length();
  // A Restore needs the token that follows, which a prompt without a reply lacks.
  const bool gains =
      length < sequence.transcript.length() && length >= std::max(kCutTokens, sequence.last_checkpoint + kLeastEndGain);
  return (sequence.phase != Phase::kClosing || gains) &&
         !cache_.refresh(sequence.transcript.cache_tokens().first(length),
                         sequence.cache_namespace(sequence.view->is_window()), sequence.id);
}

void Scheduler::preempt() {
  auto place = std::prev(running_.end());
  if (place->view->is_window()) --place;
  if (place->prefilled == 0) {
    requeue(place, Phase::kRequeued);
  } else if (cache_.can_swap(place->checkpoint_length(), place->lineage)) {
    place->phase = Phase::kSwapping;
  } else {
    deliveries_.push_back({place->id, Failure{.message = kNoRoomToSwap, .overloaded = true}});
    close(place);
  }
}

void Scheduler::requeue(Place place, Phase phase) {
  place->phase = phase;
  place->view.reset();
  if (phase != Phase::kSwapped) place->start_over();
  waiting_.splice(waiting_.begin(), running_, place);
}

void Scheduler::close(Place place) {
  place->phase = Phase::kClosing;
  if (!place->uses_cache || place->transcript.failed()) remove(running_, place);
}

void Scheduler::remove(std::list<Sequence>& list, Place place) {
  if (chunk_ && chunk_->expected.id == place->id) chunk_.reset();
  place->view.reset();
  cache_.forget(place->id, place->transcript.failed());
  list.erase(place);
}

// ---- Prefill ----

Sequence* Scheduler::choose_prompt(const Batch& ready) {
  // The oldest prompt and the shortest take turns, so a long one neither blocks the others nor starves.
  Sequence* chosen = nullptr;
  for (Sequence* each : ready) {
    if (each->phase != Phase::kPrefill) continue;
    if (each->transcript.awaits_mask() && each->view->chunk_end() == each->to_read) continue;
    if (each->transcript.pictures().is_split_at(each->prefilled)) return each;  // It is encoded already.
    if (chosen == nullptr || (shortest_prompt_next_ && each->prompt_left() < chosen->prompt_left())) chosen = each;
  }
  if (chosen != nullptr) shortest_prompt_next_ = !shortest_prompt_next_;
  return chosen;
}

Scheduler::Chunk Scheduler::plan_chunk(Sequence& sequence) {
  const std::span<const int> prompt = sequence.transcript.tokens();
  const int begin = sequence.prefilled;
  const int end = sequence.view->chunk_end();
  proto::Prefill chunk{.slot = sequence.open.slot,
                       .position = begin,
                       .tokens = {prompt.begin() + begin, prompt.begin() + end},
                       .new_pages = {},
                       .pages_to_rate = sequence.view->pages_to_rate()};
  sequence.transcript.pictures().describe(chunk, encoded_picture_);
  ExpectedResult expected{sequence.id};
  expected.ratings = count(chunk.pages_to_rate);
  if (expected.ratings > 0) return {std::move(chunk), expected};

  sequence.committed = sequence.prefilled = end;
  const bool is_last = sequence.prompt_left() == 0;
  chunk.next_token = is_last ? -1 : prompt[end];
  chunk.tokens_to_stop = sequence.next_stop() - end;
  chunk.score = sequence.score_prompt;
  chunk.sample = is_last && sequence.transcript.room() > 0;
  if (chunk.sample) chunk.mask = sequence.transcript.mask();
  sequence.view->extend(is_last && !chunk.sample ? end : end + 1, chunk.new_pages);
  expected.scores = chunk.score ? end - begin - (is_last ? 1 : 0) : 0;
  expected.samples = chunk.sample ? 1 : 0;
  expected.first_scored = begin + 1;
  return {std::move(chunk), expected};
}

void Scheduler::run_chunk(bool has_streams) {
  proto::Prefill& command = chunk_->command;
  command.most_layers = has_streams ? pacer_.layers_for(command) : 0;
  step_ = Step::kPrefill;
  expected_ = {chunk_->expected};
  commands_.emplace_back(command);
}

void Scheduler::pause_chunk() {
  proto::Prefill& command = chunk_->command;
  command.first_layer += command.most_layers;
  command.new_pages.clear();
  command.pictures.clear();
}

void Scheduler::finish_prefill(Sequence& sequence, const ExpectedResult& expected, proto::StepResult& result) {
  if (expected.ratings > 0) return queue(sequence.view->retrieve(result.page_ratings));
  Transcript& transcript = sequence.transcript;
  std::vector<Sample>& samples = result.sequences[0].samples;
  std::vector<Sample> drawn(samples.begin() + expected.scores, samples.end());
  samples.resize(expected.scores);
  transcript.add_scores(expected.first_scored, std::move(samples));
  rounds_.index_prompt(sequence);
  if (sequence.prompt_left() > 0 || transcript.ended()) return;
  transcript.add_samples(std::move(drawn), {});
  if (sequence.phase == Phase::kPrefill) sequence.phase = Phase::kDecode;
}

// ---- Rounds and results ----

proto::Round Scheduler::start_round(Batch batch) {
  const auto suspect = std::ranges::find_if(batch, [](const Sequence* each) { return Blame::runs_alone(*each); });
  if (suspect != batch.end()) batch = {*suspect};
  step_ = Step::kRound;
  return rounds_.start(batch, expected_);
}

std::vector<Delivery> Scheduler::finish_step(proto::StepResult result, double milliseconds) {
  const auto answers = [&](const proto::SequenceResult& sequence, const ExpectedResult& expected) {
    return count(sequence.samples) == expected.scores + expected.samples && count(sequence.drafts) == expected.drafts &&
           count(result.page_ratings) == expected.ratings;
  };
  const Step step = std::exchange(step_, Step::kOther);
  if (step == Step::kPrefill && result.paused) expected_.clear();
  if (!std::ranges::equal(result.sequences, expected_, answers)) {
    throw Error("the workers' reply does not fit its step");
  }
  blame_.finish_step(running_, result.paused);
  spend(milliseconds);
  if (cache_.transferring() && !result.transferring) cache_.finish_transfer(result.failed_moves);

  if (step == Step::kRound) {
    pacer_.record_round(milliseconds);
    rounds_.record_time(expected_, milliseconds);
  } else if (step == Step::kPrefill && chunk_) {
    pacer_.record_prefill(chunk_->command, result.paused, milliseconds);
    result.paused ? pause_chunk() : chunk_.reset();
  }
  for (std::size_t i = 0; i < expected_.size(); ++i) {
    const auto place = std::ranges::find(running_, expected_[i].id, &Sequence::id);
    if (place == running_.end()) continue;
    if (step == Step::kRound) {
      rounds_.finish(*place, expected_[i], std::move(result.sequences[i]));
      plan_call_checkpoint(*place);
    } else {
      finish_prefill(*place, expected_[i], result);
    }
    for (Event& event : place->transcript.take_events()) {
      if (place->phase != Phase::kClosing) deliveries_.push_back({place->id, std::move(event)});
    }
    if (place->transcript.ended()) close(place);
  }
  expected_.clear();
  return std::exchange(deliveries_, {});
}

void Scheduler::spend(double milliseconds) {
  for (Sequence& sequence : running_) sequence.transcript.spend(milliseconds);
  for (Sequence& sequence : waiting_) {
    if (sequence.phase != Phase::kQueued || sequence.id == preparing_) sequence.transcript.spend(milliseconds);
  }
}

}  // namespace tandem::engine
