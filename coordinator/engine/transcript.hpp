// One request's tokens so far. It verifies drafts, decides where the reply ends, and writes the events.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "coordinator/engine/request.hpp"
#include "coordinator/engine/vocabulary.hpp"
#include "coordinator/text/stop_matcher.hpp"

namespace tandem::engine {

class Transcript {
 public:
  /// The vocabulary must outlive the transcript.
  Transcript(Request request, int max_context, const Vocabulary& vocabulary);

  /// The prompt, then the reply.
  [[nodiscard]] std::span<const int> tokens() const { return tokens_; }
  [[nodiscard]] int length() const { return static_cast<int>(tokens_.size()); }
  [[nodiscard]] int prompt_length() const { return summary_.prompt_tokens; }
  /// How many more tokens the reply may have.
  [[nodiscard]] int room() const { return max_length_ - length(); }
  [[nodiscard]] bool ended() const { return ended_; }
  [[nodiscard]] bool failed() const { return failed_; }

  void note_cache_use(int cached_tokens, int shared_tokens);
  /// Adds time to the prompt's until the first token is there, and to the reply's afterwards.
  void spend(double milliseconds);
  void add_scores(std::vector<Sample> scores);
  /// Takes samples while the drafts before them were right and the reply goes on. Returns how many drafts were.
  int add_samples(std::vector<Sample> samples, std::span<const int> drafts);

  std::vector<Event> take_events();

 private:
  /// Returns whether the token ends the reply, and notes why.
  bool append(Sample sample, Output& output);
  void fail_on_logits();

  const Vocabulary* vocabulary_;
  std::vector<int> tokens_;
  int max_length_;
  bool ignore_eos_;
  StopMatcher stops_;
  Finish summary_;
  bool ended_ = false;
  bool failed_ = false;
  std::vector<Event> events_;
};

}  // namespace tandem::engine
