#include <algorithm>
#include <utility>

#include "common/limits.hpp"
#include "coordinator/api/chat/constraints.hpp"
#include "coordinator/api/infill.hpp"
#include "coordinator/api/openai/openai.hpp"
#include "coordinator/api/routes.hpp"

namespace tandem::api {
namespace {

/// OpenAI's four parallel arrays.
class LogprobColumns {
 public:
  explicit LogprobColumns(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  /// Nothing comes before a prompt's first token, so it has no probability.
  void add_first(int token) { add_row(token, nullptr, nullptr, true); }

  void add(const engine::Sample& sample, bool in_prompt) {
    Json top = Json::object();
    for (const auto& [token, logprob] : sample.top)
      top.emplace(token_label(tokenizer_, token), finite_logprob(logprob));
    top.emplace(token_label(tokenizer_, sample.token), finite_logprob(sample.logprob));
    add_row(sample.token, finite_logprob(sample.logprob), std::move(top), in_prompt);
  }

  [[nodiscard]] bool empty() const { return columns_["tokens"].empty(); }
  Json take() { return std::exchange(columns_, no_rows()); }

 private:
  static Json no_rows() {
    const Json none = Json::array();
    return {{"tokens", none}, {"token_logprobs", none}, {"top_logprobs", none}, {"text_offset", none}};
  }

  void add_row(int token, Json logprob, Json top, bool in_prompt) {
    columns_["tokens"].push_back(token_label(tokenizer_, token));
    columns_["token_logprobs"].push_back(std::move(logprob));
    columns_["top_logprobs"].push_back(std::move(top));
    columns_["text_offset"].push_back(characters_);
    if (!in_prompt && tokenizer_.is_special(token)) return;
    const auto starts_character = [](unsigned char byte) { return (byte & 0xC0U) != 0x80U; };
    characters_ += std::ranges::count_if(tokenizer_.token_bytes(token), starts_character);
  }

  const Tokenizer& tokenizer_;
  Json columns_ = no_rows();
  std::int64_t characters_ = 0;
};

class TextChoice final : public Choice {
 public:
  TextChoice(const Field& body, const ServedModel& model, const std::vector<int>& prompt, bool echo,
             bool with_logprobs) {
    if (with_logprobs) logprobs_.emplace(model.tokenizer);
    if (echo) text_ = model.tokenizer.decode(prompt);
    if (echo && logprobs_) logprobs_->add_first(prompt.front());
    if (body["return_token_ids"].boolean() == true) prompt_ids_ = prompt;
  }

  void add_scores(const engine::PromptScores& scores) override { add_logprobs(scores.tokens, true); }

  void add_output(const engine::Output& output) override {
    text_ += output.text;
    add_logprobs(output.tokens, false);
  }

  const char* end(const engine::Finish& finish) override {
    return finish.reason == engine::FinishReason::kLength ? "length" : "stop";
  }

  [[nodiscard]] bool has_news() const override { return !text_.empty() || (logprobs_ && !logprobs_->empty()); }

  Json take_members() override {
    Json members = {{"text", std::exchange(text_, {})}, {"logprobs", logprobs_ ? logprobs_->take() : Json()}};
    if (!prompt_ids_.empty()) members["prompt_token_ids"] = std::exchange(prompt_ids_, {});
    return members;
  }

 private:
  void add_logprobs(const std::vector<engine::Sample>& samples, bool in_prompt) {
    if (!logprobs_) return;
    for (const engine::Sample& sample : samples) logprobs_->add(sample, in_prompt);
  }

  std::string text_;
  std::optional<LogprobColumns> logprobs_;
  std::vector<int> prompt_ids_;
};

std::vector<int> read_prompt(const Field& prompt, const Tokenizer& tokenizer) {
  if (!prompt.json().is_string() && !prompt.json().is_array()) prompt.refuse("must be text or an array of token ids");
  std::vector<int> ids =
      prompt.json().is_string() ? tokenizer.encode(prompt.required_string()) : prompt.token_ids(tokenizer.size());
  if (ids.empty()) prompt.refuse("must not be empty");
  return ids;
}

/// Takes text or token ids, alone or as a batch.
std::vector<std::vector<int>> read_prompts(const Field& field, const Tokenizer& tokenizer) {
  const Json& outer = field.json();
  const bool is_batch = outer.is_array() && !outer.empty() && (outer.front().is_string() || outer.front().is_array());
  std::vector<std::vector<int>> prompts;
  for (const Field& prompt : is_batch ? field.items() : std::vector{field})
    prompts.push_back(read_prompt(prompt, tokenizer));
  return prompts;
}

}  // namespace

void completions(const Exchange& exchange) {
  const Field& body = exchange.body;
  const ServedModel& model = exchange.model;
  Job job{.request = read_generation(body, model, kPlainPreset, kOpenAiFields)};
  engine::Request& request = job.request;
  const bool echo = body["echo"].boolean().value_or(false);
  const std::optional<int> logprobs = body["logprobs"].integer(0, kMaxTopLogprobs);
  request.top_logprobs = logprobs.value_or(0);
  request.score_prompt = echo && logprobs;
  request.bypass_cache = echo;
  if (const std::string suffix = body["suffix"].string().value_or(""); suffix.empty()) {
    job.batch = read_prompts(body["prompt"], model.tokenizer);
  } else {
    if (echo) body["echo"].refuse("cannot go with a suffix");
    const std::vector<Field> prompts = body["prompt"].one_or_many();
    if (prompts.size() != 1) body["prompt"].refuse("must be one text when there is a suffix");
    ask_for_middle({.prefix = prompts.front().required_string(), .suffix = suffix}, model.tokenizer, request);
    job.batch = {std::exchange(request.prompt, {})};
  }
  job.constraints = constrain({.format = read_output_format(body["response_format"])}, {}, false, exchange).constraints;
  const OpenAiReply::Names names{"cmpl-", "text_completion", "text_completion", nullptr};
  auto reply = std::make_unique<OpenAiReply>(body, model.id, names, job.batch.size(), [&](std::size_t prompt) {
    return std::make_unique<TextChoice>(body, model, job.batch[prompt], echo, logprobs.has_value());
  });
  generate(exchange, std::move(job), std::move(reply));
}

}  // namespace tandem::api
