// A request as the scheduler knows it.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "coordinator/engine/cache/prefix_cache.hpp"
#include "coordinator/engine/draft/draft_tuner.hpp"
#include "coordinator/engine/draft/lookup.hpp"
#include "coordinator/engine/schedule/transcript.hpp"

namespace tandem::engine {

/// A reply's end needs no cut, so it is kept if it is even this far beyond the last checkpoint.
inline constexpr int kLeastEndGain = 16;

/// What the workers hold of a sequence. One that loses its place reads its tokens again, from a checkpoint if it can.
struct Standing {
  int to_read = 0;  ///< Tokens to prefill: the prompt, and as much of the reply as there was at the start.
  std::vector<int> pages{};
  int pages_sent = 0;  ///< How many of its pages the workers know of. It stays while it is swapped out.
  int prefilled = 0;
  int keep = 0;       ///< Rows of its last round that are still to be committed.
  int committed = 0;  ///< Tokens that its slot holds without them.

  Lineage lineage{};
  std::size_t inherited = 0;       ///< How much of the lineage it resumed from.
  std::vector<int> checkpoints{};  ///< The lengths in its prompt at which one is still to be taken.
  int last_checkpoint = 0;
  bool windowed = false;  ///< The Window owns its page list, and the prefix cache gets no more of it.
};

/// A step that was under way when the workers failed.
struct Incident {
  std::size_t command = 0;  ///< Its index in the variant.
  int begin = 0;            ///< Where in its sequence it was; 0 to 1 for commands that come anywhere.
  int end = 1;
};

/// A sequence's share of a Prefill or a Round.
struct Share {
  RequestId id = 0;
  int scores = 0;
  int samples = 0;
  int drafts = 0;
  bool is_lookup = false;
  int first_scored = 0;
  int ratings = 0;  ///< Not 0 for the window's probe.
};

struct Sequence : Standing {
  Sequence(RequestId request_id, Request request, int max_context, const Vocabulary& vocabulary);

  [[nodiscard]] int prompt_left() const { return to_read - prefilled; }
  /// For a sequence without a slot: whether the workers hold its state in host memory.
  [[nodiscard]] bool is_swapped() const { return prefilled > 0; }
  [[nodiscard]] bool is_decoding() const { return prompt_left() == 0 && !closing; }
  [[nodiscard]] bool owes_checkpoint() const {
    return closing || (!checkpoints.empty() && checkpoints.front() == prefilled);
  }
  /// What the rest of its prompt, or else a round without drafts, cannot do without.
  [[nodiscard]] int least_tokens() const { return transcript.length() + std::min(transcript.room(), 1); }
  [[nodiscard]] int pages_needed() const;
  /// The tokens that a checkpoint would hold now. A reply's last token is left out even if it was a draft, so that
  /// drafts do not change where the next turn resumes.
  [[nodiscard]] int checkpoint_length() const { return keep > 0 ? transcript.length() - 1 : committed; }
  [[nodiscard]] proto::Open open_command() const;

  void grow(PrefixCache& cache, int page_count);
  void release_pages(PrefixCache& cache);
  std::vector<int> send_pages_covering(int tokens);
  /// Forgets what the workers hold of it. Its pages must have been released.
  void start_over() { static_cast<Standing&>(*this) = {.to_read = transcript.length()}; }

  RequestId id;      ///< Also its ticket while it is swapped out.
  proto::Open open;  ///< Its slot and its settings.
  bool score_prompt;
  bool uses_cache;
  Transcript transcript;
  std::optional<Lookup> lookup;
  Acceptance acceptance;

  bool started = false;                      ///< It has had a slot.
  bool closing = false;                      ///< It is over for its client, and keeps its slot for a last checkpoint.
  RequestId leader = 0;                      ///< While it waits: the sequence that is reading
  int awaited = 0;                           ///< this many tokens of its prompt.
  proto::Tier hit_tier = proto::Tier::kGpu;  ///< The slowest in which its hit has been seen.
  std::optional<Incident> incident;          ///< Until it gets past that step.
};

}  // namespace tandem::engine
