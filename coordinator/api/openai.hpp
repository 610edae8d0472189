// What OpenAI's chat and text completions have in common.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "coordinator/api/generation.hpp"
#include "coordinator/api/json.hpp"
#include "coordinator/api/served_model.hpp"

namespace tandem::api {

/// Reads sampling, limits and stops; the prompt and log-probabilities are left to the caller. `preset` lies under the
/// server's defaults. Refuses fields that would change the result but are not supported.
engine::Request read_generation(const Field& body, const RequestDefaults& defaults, const SamplingSettings& preset);

/// A token as log-probabilities name it: its text, or "bytes:\xe4\xbd" if it is not whole characters.
std::string token_label(const Tokenizer& tokenizer, int token);

/// JSON has no infinity, so an impossible token gets OpenAI's -9999.
double finite_logprob(float logprob);

/// The envelope around one choice, with the finish reason, usage and timings.
class OpenAiReply : public ReplyFormat {
 public:
  struct Names {
    const char* id_prefix;
    const char* object;
    const char* chunk_object;
  };

  OpenAiReply(const Field& body, const std::string& model_id, const Names& names);

  [[nodiscard]] const std::string& id() const final { return id_; }
  [[nodiscard]] bool streamed() const final { return streamed_; }
  void add_output(const engine::Output& output) final;
  std::string take_events() final;
  std::string finish(const engine::Finish& finish) final;
  std::string fail(const std::string& message) final;

 protected:
  [[nodiscard]] bool returns_token_ids() const { return returns_token_ids_; }

 private:
  virtual void collect(const engine::Output& output) = 0;
  [[nodiscard]] virtual bool has_news() const = 0;
  /// The choice's own members, for what was collected since the last call.
  virtual Json take_members(bool last) = 0;

  Json take_choices(const char* finish_reason);
  [[nodiscard]] Json envelope(Json choices) const;

  bool streamed_;
  bool includes_usage_;
  bool returns_token_ids_;
  std::string id_;
  std::string model_id_;
  const char* object_;
  std::int64_t created_;
  std::vector<int> token_ids_;
};

}  // namespace tandem::api
