// One request's tokens so far. It verifies drafts, decides where the reply ends, and writes the events.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "coordinator/engine/request.hpp"
#include "coordinator/engine/schedule/picture_layout.hpp"
#include "coordinator/engine/vocabulary.hpp"
#include "coordinator/text/stop_matcher.hpp"

namespace tandem::engine {

class Transcript {
 public:
  /// The vocabulary must outlive the transcript.
  Transcript(Request request, int max_context, const Vocabulary& vocabulary);

  /// The prompt, then the reply.
  [[nodiscard]] std::span<const int> tokens() const { return tokens_; }
  /// The same with a hash of each picture in place of its cells, so that the cache can tell pictures apart.
  [[nodiscard]] std::span<const int> cache_tokens() const { return cache_tokens_; }
  [[nodiscard]] const PictureLayout& pictures() const { return pictures_; }
  [[nodiscard]] int length() const { return static_cast<int>(tokens_.size()); }
  [[nodiscard]] int prompt_length() const { return summary_.prompt_tokens; }
  /// How many more tokens the reply may have.
  [[nodiscard]] int room() const { return max_length_ - length(); }
  /// Whether the last token opens the answer's first call. A round ends there, whatever was drafted.
  [[nodiscard]] bool opens_call() const { return first_call_ == length() - 1; }
  [[nodiscard]] bool ended() const { return ended_; }
  [[nodiscard]] bool failed() const { return failed_; }

  [[nodiscard]] const Finish& summary() const { return summary_; }

  void note_cache_use(int cached_tokens, int shared_tokens, proto::Tier tier);
  void note_window(int retrieved_tokens);

  /// Makes the next token wait for a mask, if there is a constraint.
  void want_mask();
  /// The constraint, once for each mask that is wanted. The transcript leaves it alone until set_mask().
  std::shared_ptr<Constraint> take_mask_order();
  void set_mask(proto::TokenMask mask);
  [[nodiscard]] bool awaits_mask() const { return mask_state_ != MaskState::kSettled; }
  /// For the next token. Empty if that is drawn freely.
  [[nodiscard]] const proto::TokenMask& mask() const { return mask_; }

  /// Adds time to the prompt's until the first token is there, and to the reply's afterwards.
  void spend(double milliseconds);
  /// They are of the tokens from index `first` on. Those that were reported before, or are of the reply, are dropped.
  void add_scores(int first, std::vector<Sample> scores);

  struct Verdict {
    int tokens = 0;
    int drafts = 0;  ///< Of those tokens, the ones that were drafted.
  };
  /// Takes samples while the drafts before them were right, the constraint accepts them and the reply goes on.
  Verdict add_samples(std::vector<Sample> samples, std::span<const int> drafts);
  void fail(Failure failure);

  std::vector<Event> take_events();

 private:
  enum class MaskState : std::uint8_t { kSettled, kWanted, kOrdered };

  /// Returns whether the token ends the reply, and notes why.
  bool append(Sample sample, Output& output);

  const Vocabulary* vocabulary_;
  std::vector<int> tokens_;
  std::vector<int> cache_tokens_;
  PictureLayout pictures_;
  std::shared_ptr<Constraint> constraint_;
  MaskState mask_state_ = MaskState::kSettled;
  proto::TokenMask mask_;
  int scored_ = 1;  ///< The index of the next token to score.
  int max_length_;
  bool ignore_eos_;
  int call_start_;
  int first_call_ = -1;  ///< An index into the tokens.
  StopMatcher stops_;
  Finish summary_;
  bool ended_ = false;
  bool failed_ = false;
  std::vector<Event> events_;
};

}  // namespace tandem::engine
