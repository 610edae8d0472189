// Decides each step. It has no I/O and no clock: commands come out, results and their times go in.
#pragma once

#include <list>
#include <optional>
#include <vector>

#include "coordinator/cluster/cluster.hpp"
#include "coordinator/engine/draft_tuner.hpp"
#include "coordinator/engine/lookup.hpp"
#include "coordinator/engine/prefix/prefix_cache.hpp"
#include "coordinator/engine/speculation.hpp"
#include "coordinator/engine/transcript.hpp"

namespace tandem::engine {

struct Delivery {
  RequestId id = 0;
  Event event;
};

/// Sequences get slots in order of arrival, and lose them in the reverse order. The oldest therefore always runs, and
/// since one whole context fits in the pages, none starves. Only one that waits for another's checkpoint is passed.
class Scheduler {
 public:
  /// The vocabulary must outlive the scheduler. PrefixCache explains `first_checkpoint`.
  Scheduler(const cluster::MemoryPlan& plan, const Speculation& speculation, const Vocabulary& vocabulary,
            CheckpointId first_checkpoint = 1);

  /// These two may be called during a step. The request must fit in the context.
  void add(RequestId id, Request request);
  void cancel(RequestId id);

  /// The next command, or nothing when there is no work. Each is followed by one finish_step().
  std::optional<cluster::CommandBody> start_step();
  /// Returns the step's events. Throws Error if the result does not answer the command.
  std::vector<Delivery> finish_step(proto::StepResult result, double milliseconds);

  [[nodiscard]] int running() const { return static_cast<int>(running_.size()); }
  [[nodiscard]] int waiting() const { return static_cast<int>(waiting_.size()); }
  /// Those that only the cache holds count as free.
  [[nodiscard]] int free_pages() const { return cache_.room(); }
  PrefixCache& cache() { return cache_; }

 private:
  struct Sequence {
    RequestId id = 0;  ///< Also its ticket while it is swapped out.
    proto::Open open;  ///< Its slot and its settings.
    bool score_prompt = false;
    bool uses_cache = false;
    Transcript transcript;
    std::optional<Lookup> lookup;
    Acceptance acceptance;

    std::vector<int> pages;
    int pages_sent = 0;  ///< How many of its pages the workers know of. It stays while it is swapped out.
    int prefilled = 0;   ///< Prompt tokens sent.
    int keep = 0;        ///< Rows of its last round that are still to be committed.
    int committed = 0;   ///< Tokens that its slot holds without them.

    Lineage lineage{};
    std::size_t inherited = 0;       ///< How much of the lineage it resumed from.
    std::vector<int> checkpoints{};  ///< The lengths in its prompt at which one is still to be taken.
    int last_checkpoint = 0;
    bool closing = false;  ///< It is over for its client, and keeps its slot for a last checkpoint.
    RequestId leader = 0;  ///< While it waits: the sequence that is reading
    int awaited = 0;       ///< this many tokens of its prompt.

    [[nodiscard]] int prompt_left() const { return transcript.prompt_length() - prefilled; }
    /// For a sequence without a slot: whether the workers hold its state in host memory.
    [[nodiscard]] bool is_swapped() const { return prefilled > 0; }
    [[nodiscard]] bool owes_checkpoint() const {
      return closing || (!checkpoints.empty() && checkpoints.front() == prefilled);
    }
    /// The pages that the rest of its prompt, or else a round without drafts, cannot do without.
    [[nodiscard]] int pages_needed() const;
    std::vector<int> send_pages_covering(int tokens);
  };

  /// A sequence's share of the step under way.
  struct Part {
    RequestId id = 0;
    int scores = 0;
    int samples = 0;
    int drafts = 0;
    bool is_lookup = false;
  };

  using Place = std::list<Sequence>::iterator;

  std::optional<cluster::CommandBody> choose_step();
  std::optional<cluster::CommandBody> choose_computation();

  std::optional<cluster::CommandBody> admit();
  [[nodiscard]] bool follows_leader(const Sequence& sequence) const;
  /// Looks for a sequence that is about to take a checkpoint which serves this one better than the cache does.
  bool find_leader(Sequence& sequence, int cached_tokens) const;
  cluster::CommandBody start_sequence(Place place, const PrefixCache::Hit& hit);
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
  void grow(Sequence& sequence, int pages);
  void release_pages(Sequence& sequence);

  Sequence* choose_prompt();
  proto::Prefill start_prefill(Sequence& sequence);
  proto::Round start_round(const std::vector<Sequence*>& batch);
  [[nodiscard]] int mtp_drafts_for(const std::vector<Sequence*>& batch) const;
  proto::RoundEntry start_entry(Sequence& sequence, int most_drafts, int mtp_drafts);

  void finish_prefill(Sequence& sequence, const Part& part, proto::SequenceResult result) const;
  static void finish_entry(Sequence& sequence, const Part& part, proto::SequenceResult result);
  void account_for_time(double milliseconds);
  std::vector<Sequence*> decoding();

  int max_context_;
  int slots_;
  int prefill_chunk_;
  bool mtp_;
  bool lookup_;
  std::optional<int> fixed_drafts_;
  const Vocabulary* vocabulary_;

  PrefixCache cache_;
  DraftTuner tuner_;
  std::list<Sequence> running_;  ///< Those with a slot, oldest first.
  std::list<Sequence> waiting_;  ///< The others, oldest first; all are younger than the running ones.
  std::vector<RequestId> tickets_to_discard_;
  RequestId preparing_ = 0;      ///< The waiting sequence for which pages are being moved.
  double decode_credit_ms_ = 0;  ///< Time that rounds are owed before the next prefill chunk.
  bool shortest_prompt_next_ = false;

  std::vector<Part> parts_;  ///< Of the step under way.
  bool in_round_ = false;
};

}  // namespace tandem::engine
