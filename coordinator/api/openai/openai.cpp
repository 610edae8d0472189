#include "coordinator/api/openai/openai.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <utility>

#include "coordinator/api/errors.hpp"
#include "coordinator/text/utf8.hpp"

namespace tandem::api {
namespace {

constexpr int kMaxChoices = 16;
constexpr std::size_t kMaxBatchChoices = 64;
constexpr const char* kDone = "data: [DONE]\n\n";

Json usage(const engine::Finish& finish) {
  return {{"prompt_tokens", finish.prompt_tokens},
          {"completion_tokens", finish.completion_tokens},
          {"total_tokens", finish.prompt_tokens + finish.completion_tokens},
          {"prompt_tokens_details", {{"cached_tokens", finish.cache.cached_tokens}, {"cache_write_tokens", 0}}},
          {"completion_tokens_details", {{"reasoning_tokens", finish.reasoning_tokens}}}};
}

Json describe_token(const Tokenizer& tokenizer, int token, float logprob) {
  const std::string_view bytes = tokenizer.token_bytes(token);
  return {{"token", token_label(tokenizer, token)},
          {"logprob", finite_logprob(logprob)},
          {"bytes", std::vector<std::uint8_t>(bytes.begin(), bytes.end())}};
}

std::string event(const std::string& data) { return "data: " + data + "\n\n"; }

}  // namespace

Json timings(const engine::Finish& finish) {
  return {{"cache_n", finish.cache.cached_tokens},
          {"prompt_n", finish.read_tokens()},
          {"prompt_ms", finish.prompt_ms},
          {"prompt_per_second", per_second(finish.read_tokens(), finish.prompt_ms)},
          {"predicted_n", finish.completion_tokens},
          {"predicted_ms", finish.completion_ms},
          {"predicted_per_second", generated_per_second(finish)},
          {"draft_n", finish.drafted_tokens},
          {"draft_n_accepted", finish.accepted_drafts}};
}

Json describe_sample(const Tokenizer& tokenizer, const engine::Sample& sample) {
  Json top = Json::array();
  for (const auto& [token, logprob] : sample.top) top.push_back(describe_token(tokenizer, token, logprob));
  Json described = describe_token(tokenizer, sample.token, sample.logprob);
  described["top_logprobs"] = std::move(top);
  return described;
}

std::string token_label(const Tokenizer& tokenizer, int token) {
  const std::string_view bytes = tokenizer.token_bytes(token);
  if (to_valid_utf8(bytes) == bytes) return std::string(bytes);
  std::string label = "bytes:";
  for (const char byte : bytes) label += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
  return label;
}

double finite_logprob(float logprob) { return std::max(logprob, -9999.0F); }

OpenAiReply::OpenAiReply(const Field& body, std::string model_id, const Names& names, std::size_t prompts,
                         const std::function<std::unique_ptr<Choice>(std::size_t prompt)>& make_choice)
    : ReplyFormat(random_id(names.id_prefix), is_streamed(body)),
      includes_usage_(body["stream_options"]["include_usage"].boolean().value_or(false)),
      returns_token_ids_(body["return_token_ids"].boolean().value_or(false)),
      model_id_(std::move(model_id)),
      names_(names),
      created_(std::time(nullptr)) {
  const std::size_t each = body["n"].integer(1, kMaxChoices).value_or(1);
  if (prompts * each > kMaxBatchChoices) {
    body["prompt"].refuse(fmt::format("must give at most {} choices in all; send smaller batches", kMaxBatchChoices));
  }
  for (std::size_t index = 0; index < prompts * each; ++index) choices_.push_back({make_choice(index / each)});
}

/// Some chat clients count only parsed chunks as a sign of life.
std::string OpenAiReply::heartbeat() const {
  if (names_.delta == nullptr) return http::kCommentHeartbeat;
  const Json choice = {{names_.delta, Json::object()}, {"index", 0}, {"finish_reason", nullptr}};
  return event(to_text(envelope(Json::array({choice}))));
}

void OpenAiReply::add_scores(int choice, const engine::PromptScores& scores) {
  choices_[choice].choice->add_scores(scores);
}

void OpenAiReply::add_output(int choice, const engine::Output& output) {
  ChoiceState& state = choices_[choice];
  if (returns_token_ids_) {
    for (const engine::Sample& sample : output.tokens) state.token_ids.push_back(sample.token);
  }
  state.choice->add_output(output);
}

void OpenAiReply::end_choice(int choice, const engine::Finish& finish) {
  choices_[choice].finish_reason = choices_[choice].choice->end(finish);
}

/// A choice that has ended waits for the last chunk.
std::string OpenAiReply::take_events() {
  std::string events;
  for (std::size_t index = 0; index < choices_.size(); ++index) {
    const ChoiceState& state = choices_[index];
    if (state.finish_reason != nullptr || (!state.choice->has_news() && state.token_ids.empty())) continue;
    events += event(to_text(envelope(Json::array({take_choice(index)}))));
  }
  return events;
}

std::string OpenAiReply::finish(const engine::Finish& finish) {
  Json last = envelope(Json::array());
  std::string earlier;
  for (std::size_t index = 0; index < choices_.size(); ++index) {
    last["choices"].push_back(take_choice(index));
    const bool more_follows = index + 1 < choices_.size() || includes_usage_;
    if (streamed() && more_follows) earlier += event(to_text(std::exchange(last, envelope(Json::array()))));
  }
  if (!streamed() || includes_usage_) last["usage"] = usage(finish);
  last["timings"] = timings(finish);
  report_window(finish, last);
  return streamed() ? earlier + event(to_text(last)) + kDone : to_text(last);
}

std::string OpenAiReply::fail(const Problem& problem) {
  const std::string body = error_response(problem).body;
  return streamed() ? event(body) + kDone : body;
}

Json OpenAiReply::take_choice(std::size_t index) {
  ChoiceState& state = choices_[index];
  Json choice = state.choice->take_members();
  choice["index"] = index;
  if (returns_token_ids_) choice["token_ids"] = std::exchange(state.token_ids, {});
  choice["finish_reason"] = state.finish_reason != nullptr ? Json(state.finish_reason) : Json();
  return choice;
}

Json OpenAiReply::envelope(Json choices) const {
  return {{"id", id()},
          {"object", streamed() ? names_.chunk_object : names_.object},
          {"created", created_},
          {"model", model_id_},
          {"choices", std::move(choices)}};
}

}  // namespace tandem::api
