// Decides each step. It has no I/O and no clock: commands come out, results and their times go in.
#pragma once

#include <deque>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/engine/activity.hpp"
#include "coordinator/engine/draft/rounds.hpp"
#include "coordinator/engine/recovery/blame.hpp"
#include "coordinator/engine/window/window.hpp"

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
  /// The vocabulary must outlive the scheduler. PrefixCache explains `first_checkpoint`.
  Scheduler(const cluster::MemoryPlan& plan, const Speculation& speculation, const Vocabulary& vocabulary,
            CheckpointId first_checkpoint = 1);

  /// These two may be called during a step. The request must fit in context_for() its prompt.
  void add(RequestId id, Request request);
  void cancel(RequestId id);

  /// The next command, or nothing when there is no work. Each is followed by one finish_step().
  std::optional<cluster::CommandBody> start_step();
  /// Returns the step's events. Throws Error if the result does not answer the command.
  std::vector<Delivery> finish_step(proto::StepResult result, double milliseconds);
  /// Ends the step under way, if there is one, and forgets all that the workers held. Every sequence will read its
  /// tokens again, except one that Blame finds guilty, whose Failure is returned.
  std::optional<Delivery> recover(const std::string& cause);

  [[nodiscard]] std::vector<RequestProgress> progress() const;
  [[nodiscard]] int archived_pages() const { return window_.archive().used_pages(); }
  [[nodiscard]] int running() const { return static_cast<int>(running_.size()); }
  [[nodiscard]] int waiting() const { return static_cast<int>(waiting_.size()); }
  /// Those that only the cache holds count as free.
  [[nodiscard]] int free_pages() const { return cache_.room(); }
  PrefixCache& cache() { return cache_; }

 private:
  using Place = std::list<Sequence>::iterator;

  std::optional<cluster::CommandBody> choose_step();
  std::optional<cluster::CommandBody> choose_computation();

  std::optional<cluster::CommandBody> admit();
  [[nodiscard]] bool follows_leader(const Sequence& sequence) const;
  /// Looks for a sequence that is about to take a checkpoint which serves this one better than the cache does.
  bool find_leader(Sequence& sequence, int cached_tokens) const;
  cluster::CommandBody start_sequence(Place place, const PrefixCache::Hit& hit);
  void start_windowed(Place place, int archived_tokens);
  void take_slot(Place place);
  void plan_prompt(Sequence& sequence, const PrefixCache::Hit& hit) const;
  proto::Resume resume(Sequence& sequence, const PrefixCache::Hit& hit);
  /// Returns nothing while there is no room yet, and if the checkpoint is of no use.
  std::optional<proto::Checkpoint> take_checkpoint(Sequence& sequence);
  void end_sequence(Place place);
  [[nodiscard]] int free_slot() const;
  /// For a round in which each sequence has up to `drafts`.
  [[nodiscard]] int pages_lacking(int drafts) const;
  /// Takes pages from the youngest sequences until a round has enough. Returns a command if that needs one.
  std::optional<proto::SwapOut> swap_out_for_round();

  [[nodiscard]] bool outgrows_pool(const Sequence& sequence) const { return sequence.pages_needed() > plan_.pages; }
  /// The length at which a prompt that outgrows the pool is parked.
  [[nodiscard]] int parking_length() const { return plan_.window.pages * kPageTokens - 1; }
  [[nodiscard]] int pages_to_start(const Sequence& sequence, int cached_tokens) const;
  /// Returns whether it found one to park.
  bool park_outgrown();

  Sequence* choose_prompt();
  proto::Prefill start_prefill(Sequence& sequence);
  proto::Prefill start_chunk(Sequence& sequence);
  proto::Round start_round();
  std::vector<Sequence*> decoding();

  void finish_prefill(Sequence& sequence, const Share& share, proto::StepResult& result);
  void spend(double milliseconds);

  cluster::MemoryPlan plan_;
  const Vocabulary* vocabulary_;

  /// Commands that are decided and not yet started. Only the last may be a Prefill, a Round or a Transfer.
  std::deque<cluster::CommandBody> commands_;
  PrefixCache cache_;
  Window window_;
  Rounds rounds_;
  Blame blame_;
  std::list<Sequence> running_;  ///< Those with a slot, oldest first.
  std::list<Sequence> waiting_;  ///< The others, in the order in which they get one.
  std::vector<RequestId> tickets_to_discard_;
  RequestId preparing_ = 0;      ///< The waiting sequence for which pages are being moved.
  double decode_credit_ms_ = 0;  ///< Time that rounds are owed before the next prefill chunk.
  bool shortest_prompt_next_ = false;
  std::uint64_t encoded_picture_ = 0;  ///< The digest of the one that the workers hold.

  std::vector<Share> shares_;  ///< Of the Prefill or Round that is decided or under way.
  bool in_round_ = false;
};

}  // namespace tandem::engine
