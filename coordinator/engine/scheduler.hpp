// Decides each step. It has no I/O and no clock: commands come out, results and their times go in.
#pragma once

#include <list>
#include <optional>
#include <vector>

#include "coordinator/cluster/cluster.hpp"
#include "coordinator/engine/draft_tuner.hpp"
#include "coordinator/engine/lookup.hpp"
#include "coordinator/engine/page_allocator.hpp"
#include "coordinator/engine/speculation.hpp"
#include "coordinator/engine/transcript.hpp"

namespace tandem::engine {

struct Delivery {
  RequestId id = 0;
  Event event;
};

/// Sequences get slots strictly in order of arrival, and lose them in the reverse order. The oldest therefore always
/// runs, and since one whole context fits in the pages, none starves.
class Scheduler {
 public:
  /// The vocabulary must outlive the scheduler.
  Scheduler(const cluster::MemoryPlan& plan, const Speculation& speculation, const Vocabulary& vocabulary);

  /// These two may be called during a step. The request must fit in the context.
  void add(RequestId id, Request request);
  void cancel(RequestId id);

  /// The next command, or nothing when there is no work. Each is followed by one finish_step().
  std::optional<cluster::CommandBody> start_step();
  /// Returns the step's events. Throws Error if the result does not answer the command.
  std::vector<Delivery> finish_step(proto::StepResult result, double milliseconds);

  [[nodiscard]] int running() const { return static_cast<int>(running_.size()); }
  [[nodiscard]] int waiting() const { return static_cast<int>(waiting_.size()); }
  [[nodiscard]] int free_pages() const { return pages_.available(); }

 private:
  struct Sequence {
    RequestId id = 0;  ///< Also its ticket while it is swapped out.
    proto::Open open;  ///< Its slot and its settings.
    bool score_prompt = false;
    Transcript transcript;
    std::optional<Lookup> lookup;
    Acceptance acceptance;

    std::vector<int> pages;
    int pages_sent = 0;  ///< How many of its pages the workers know of. It stays while it is swapped out.
    int prefilled = 0;   ///< Prompt tokens sent.
    int keep = 0;        ///< Rows of its last round that are still to be committed.

    [[nodiscard]] int prompt_left() const { return transcript.prompt_length() - prefilled; }
    /// For a sequence without a slot: whether the workers hold its state in host memory.
    [[nodiscard]] bool is_swapped() const { return prefilled > 0; }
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

  [[nodiscard]] bool can_admit(const Sequence& sequence) const;
  cluster::CommandBody admit_first_waiting();
  [[nodiscard]] int free_slot() const;
  /// Takes pages from the youngest sequences until a round has enough. Returns a command if that needs one.
  std::optional<proto::SwapOut> make_room_for_round();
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

  PageAllocator pages_;
  DraftTuner tuner_;
  std::list<Sequence> running_;  ///< Those with a slot, oldest first.
  std::list<Sequence> waiting_;  ///< The others, oldest first; all are younger than the running ones.
  std::vector<RequestId> tickets_to_discard_;
  double decode_credit_ms_ = 0;  ///< Time that rounds are owed before the next prefill chunk.
  bool shortest_prompt_next_ = false;

  std::vector<Part> parts_;  ///< Of the step under way.
  bool in_round_ = false;
};

}  // namespace tandem::engine
