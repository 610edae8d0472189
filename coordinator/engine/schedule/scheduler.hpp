// Decides each step. It has no I/O and no clock: commands come out, results and their times go in.
#pragma once

#include <deque>
#include <list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/limits.hpp"
#include "coordinator/engine/draft/rounds.hpp"
#include "coordinator/engine/mask_maker.hpp"
#include "coordinator/engine/recovery/blame.hpp"
#include "coordinator/engine/schedule/pacer.hpp"

namespace tandem::engine {

struct Delivery {
  RequestId id = 0;
  Event event;
};

/// Sequences get slots in order of arrival, and lose them in the reverse order. The oldest therefore always runs, and
/// since one whole context or window fits in the pages, none starves. Only one that waits for another's checkpoint or
/// window is passed, and a windowed one, which never grows, is never swapped out.
class Scheduler {
 public:
  struct Counts {
    int swaps = 0;
    int cached_tokens = 0;  ///< Of prompts.
  };

  /// The vocabulary must outlive the scheduler. PrefixCache explains `first_checkpoint`.
  Scheduler(const plan::MemoryPlan& plan, const Speculation& speculation, const Vocabulary& vocabulary,
            CheckpointId first_checkpoint = 1);

  /// These two may be called during a step. The request must fit in context_for() its prompt.
  void add(RequestId id, Request request);
  void cancel(RequestId id);

  /// A sequence that has ordered a mask draws no token until it gets it. These two may be called during a step too.
  std::vector<MaskOrder> take_mask_orders();
  void add_mask(FinishedMask finished);

  /// The next command, or nothing when there is no work. Each is followed by one finish_step().
  std::optional<proto::CommandBody> start_step();
  /// Returns the step's events. Throws Error if the result does not answer the command.
  std::vector<Delivery> finish_step(proto::StepResult result, double milliseconds);
  /// Ends the step under way, if there is one, and forgets all that the workers held. Every sequence will read its
  /// tokens again, except one that Blame finds guilty, whose Failure is returned.
  std::optional<Delivery> recover(const std::string& cause);

  [[nodiscard]] std::vector<RequestProgress> progress() const;
  /// Since the last call.
  Counts take_counts() { return std::exchange(counts_, {}); }
  [[nodiscard]] int running() const { return static_cast<int>(running_.size()); }
  [[nodiscard]] int waiting() const { return static_cast<int>(waiting_.size()); }
  /// Those that only the cache holds count as free.
  [[nodiscard]] int free_pages() const { return cache_.room(); }
  PrefixCache& cache() { return cache_; }

 private:
  using Place = std::list<Sequence>::iterator;
  using Batch = std::vector<Sequence*>;

  struct Chunk {
    proto::Prefill command;
    ExpectedResult expected;
  };

  /// Queues the next commands, if there is anything to do but wait for a transfer.
  void choose_step();
  void choose_computation(const Batch& ready);
  void queue(Commands commands);

  void admit();
  [[nodiscard]] PrefixCache::Hit find_hit(const Sequence& sequence);
  [[nodiscard]] bool follows_leader(const Sequence& sequence) const;
  /// Looks for a sequence that is about to take a checkpoint which serves this one better than the cache does.
  bool find_leader(Sequence& sequence, int cached_tokens) const;
  void start(Place place, const PrefixCache::Hit& hit, int pages);
  void plan_prompt(Sequence& sequence, const PrefixCache::Hit& hit) const;
  [[nodiscard]] int free_slot() const;
  [[nodiscard]] bool outgrows_pool(const Sequence& sequence) const;
  /// The length at which a prompt that outgrows the pool is parked.
  [[nodiscard]] int parking_length() const { return plan_.window.pages * kPageTokens - 1; }

  /// Queues the checkpoint that a sequence owes, or its window's slide. Returns whether it can run after that.
  bool prepare(Place place);
  [[nodiscard]] bool is_worth_a_checkpoint(const Sequence& sequence);
  /// Takes the pages of the youngest sequence.
  void preempt();
  void requeue(Place place, Phase phase);
  void close(Place place);
  void remove(std::list<Sequence>& list, Place place);

  Sequence* choose_prompt(const Batch& ready);
  Chunk plan_chunk(Sequence& sequence);
  /// Starts `chunk_` or takes it up again. It pauses only for the sake of streams.
  void run_chunk(bool has_streams);
  void pause_chunk();
  void finish_prefill(Sequence& sequence, const ExpectedResult& expected, proto::StepResult& result);
  proto::Round start_round(Batch batch);
  void spend(double milliseconds);

  plan::MemoryPlan plan_;
  const Vocabulary* vocabulary_;

  std::deque<proto::CommandBody> commands_;  ///< Decided and not yet started. A Prefill or a Round is queued alone.
  PrefixCache cache_;
  Rounds rounds_;
  Pacer pacer_;
  Blame blame_;
  std::list<Sequence> running_;  ///< Those with a slot, oldest first.
  std::list<Sequence> waiting_;  ///< The others, in the order in which they get one.
  RequestId preparing_ = 0;      ///< The waiting sequence for which pages are being moved.
  bool shortest_prompt_next_ = false;
  std::uint64_t encoded_picture_ = 0;  ///< The digest of the one that the workers hold.

  std::optional<Chunk> chunk_;            ///< Under way or paused. Its sequence is running.
  std::vector<ExpectedResult> expected_;  ///< Of the Prefill or Round under way.
  enum class Step : std::uint8_t { kOther, kPrefill, kRound } step_ = Step::kOther;
  std::vector<Delivery> deliveries_;  ///< For the next finish_step().
  Counts counts_;
};

}  // namespace tandem::engine
