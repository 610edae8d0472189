// What OpenAI's chat and text completions have in common.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "coordinator/api/generation.hpp"
#include "coordinator/api/generation_fields.hpp"

namespace tandem::api {

inline constexpr GenerationFields kOpenAiFields{.max_tokens = "max_tokens", .stop = "stop"};

/// A token as log-probabilities name it: its text, or "bytes:\xe4\xbd" if it is not whole characters.
std::string token_label(const Tokenizer& tokenizer, int token);

/// JSON has no infinity, so an impossible token gets OpenAI's -9999.
double finite_logprob(float logprob);

/// A token with its alternatives, as Chat Completions and Responses report it.
Json describe_sample(const Tokenizer& tokenizer, const engine::Sample& sample);

/// In llama.cpp's form.
Json timings(const engine::Finish& finish);

/// Collects one of a reply's choices.
class Choice {
 public:
  virtual ~Choice() = default;

  virtual void add_scores(const engine::PromptScores& /*scores*/) {}
  virtual void add_output(const engine::Output& output) = 0;
  /// Returns the finish reason.
  virtual const char* end(const engine::Finish& finish) = 0;

  [[nodiscard]] virtual bool has_news() const = 0;
  /// Its own members, for what was collected since the last call.
  virtual Json take_members() = 0;
};

/// The envelope around the choices, with their finish reasons, usage and timings.
class OpenAiReply final : public ReplyFormat {
 public:
  struct Names {
    const char* id_prefix;
    const char* object;
    const char* chunk_object;
    const char* delta;  ///< The member that may be empty in a chunk, if there is one.
  };

  /// Each of the prompts gets the request's `n` choices.
  OpenAiReply(const Field& body, std::string model_id, const Names& names, std::size_t prompts,
              const std::function<std::unique_ptr<Choice>(std::size_t prompt)>& make_choice);

  [[nodiscard]] int choices() const override { return static_cast<int>(choices_.size()); }
  [[nodiscard]] std::string heartbeat() const override;
  void add_scores(int choice, const engine::PromptScores& scores) override;
  void add_output(int choice, const engine::Output& output) override;
  void end_choice(int choice, const engine::Finish& finish) override;
  std::string take_events() override;
  std::string finish(const engine::Finish& finish) override;
  std::string fail(const Problem& problem) override;

 private:
  struct ChoiceState {
    std::unique_ptr<Choice> choice;
    std::vector<int> token_ids{};
    const char* finish_reason = nullptr;
  };

  Json take_choice(std::size_t index);
  [[nodiscard]] Json envelope(Json choices) const;

  bool includes_usage_;
  bool returns_token_ids_;
  std::string model_id_;
  Names names_;
  std::int64_t created_;
  std::vector<ChoiceState> choices_;
};

}  // namespace tandem::api
