// A request as the scheduler knows it.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "coordinator/engine/draft/draft_tail.hpp"
#include "coordinator/engine/draft/draft_tuner.hpp"
#include "coordinator/engine/draft/lookup.hpp"
#include "coordinator/engine/schedule/page_view.hpp"
#include "coordinator/engine/schedule/transcript.hpp"

namespace tandem::engine {

enum class Phase : std::uint8_t {
  // Without a slot.
  kQueued,    ///< It has never had one.
  kSwapped,   ///< It goes on from its pinned checkpoint.
  kRequeued,  ///< It was parked, or the workers failed. It reads its tokens again, from the deepest checkpoint.
  // With a slot.
  kPrefill,
  kDecode,
  // These keep their slot only until there is room for a last checkpoint.
  kSwapping,  ///< An older sequence needs its pages.
  kParking,   ///< It has outgrown the pool, and will come back in a window.
  kClosing,   ///< Its client has had the last event.
};

/// What the workers hold of a sequence.
struct ResidentState {
  int to_read = 0;  ///< Tokens to prefill: the prompt, and as much of the reply as there was at the start.
  int prefilled = 0;
  int keep = 0;       ///< Rows of its last round that are still to be committed.
  int committed = 0;  ///< Tokens that its slot holds without them.

  Lineage lineage{};
  std::vector<int> checkpoints{};  ///< The lengths at which one is still to be taken. One in a reply is due at once.
  int last_checkpoint = 0;

  std::shared_ptr<DraftTail> tail{};  ///< From its first round on. All sequences share one.
  int tokens_in_tail = 0;             ///< Those that were added to it.
};

/// A step that was under way when the workers failed.
struct Incident {
  std::size_t command = 0;  ///< Its index in the variant.
  int begin = 0;            ///< Where in its sequence it was; 0 to 1 for commands that come anywhere.
  int end = 1;
};

/// What a Prefill or a Round must return for one sequence.
struct ExpectedResult {
  RequestId id = 0;
  int scores = 0;
  int samples = 0;
  int drafts = 0;
  bool is_lookup = false;
  int first_scored = 0;
  int ratings = 0;  ///< Not 0 for a window's probe.
};

struct Sequence : ResidentState {
  Sequence(RequestId request_id, Request request, int max_context, const Vocabulary& vocabulary);

  [[nodiscard]] int prompt_left() const { return to_read - prefilled; }
  [[nodiscard]] bool owes_checkpoint() const {
    return phase >= Phase::kSwapping ||
           (!checkpoints.empty() && (phase == Phase::kDecode || checkpoints.front() == prefilled));
  }
  /// What the rest of its prompt, or else a round without drafts, cannot do without.
  [[nodiscard]] int least_tokens() const { return transcript.length() + std::min(transcript.room(), 1); }
  /// Its next checkpoint, or else the end of what it has to read.
  [[nodiscard]] int next_stop() const { return checkpoints.empty() ? to_read : checkpoints.front(); }
  /// Where a chunk of at most `tokens` ends.
  [[nodiscard]] int chunk_end(int tokens) const { return std::min(prefilled + tokens, next_stop()); }
  /// The tokens that a checkpoint would hold now. A reply's last token is left out even if it was a draft, so that
  /// drafts do not change where the next turn resumes.
  [[nodiscard]] int checkpoint_length() const { return committed + keep; }
  [[nodiscard]] Namespace cache_namespace(bool windowed) const;
  [[nodiscard]] proto::Open open_command() const;

  /// Forgets what the workers hold of it.
  void start_over();

  RequestId id;
  Phase phase = Phase::kQueued;
  proto::Open open;  ///< Its slot and its settings.
  bool score_prompt;
  bool uses_cache;
  Transcript transcript;
  std::unique_ptr<PageView> view;  ///< Null without a slot.
  std::optional<Lookup> lookup;
  Acceptance acceptance;

  RequestId leader = 0;                      ///< A sequence that is about to take a checkpoint that this one awaits.
  int awaited = 0;                           ///< The length of that checkpoint.
  proto::Tier hit_tier = proto::Tier::kGpu;  ///< The slowest in which its hit has been seen.
  std::optional<Incident> incident;          ///< Until it gets past that step.
};

}  // namespace tandem::engine
