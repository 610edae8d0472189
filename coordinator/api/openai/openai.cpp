#include "coordinator/api/openai/openai.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <ctime>
#include <map>
#include <utility>

#include "coordinator/api/errors.hpp"
#include "coordinator/text/utf8.hpp"

namespace tandem::api {
namespace {

constexpr int kMaxChoices = 16;
constexpr std::size_t kMaxBatchChoices = 64;
constexpr std::size_t kMaxBiases = 1024;
constexpr double kMaxBias = 100;
constexpr std::size_t kMaxStops = 64;
constexpr std::size_t kMaxStopBytes = 4096;
constexpr const char* kDone = "data: [DONE]\n\n";

bool is_blank(const Json& value) {
  return value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
}

void refuse_unsupported(const Field& body) {
  if (body["best_of"].present() && body["best_of"].json() != 1) body["best_of"].refuse("other than 1 is not supported");
  if (body["min_tokens"].saturated_integer(0) > 0) body["min_tokens"].refuse("is not supported; see ignore_eos");
  for (const char* name : {"stop_token_ids", "suffix", "functions"}) {
    if (!is_blank(body[name].json())) body[name].refuse("is not supported; leave it out");
  }
  for (const char* name : {"grammar", "json_schema", "structured_outputs", "guided_json", "guided_regex",
                           "guided_choice", "guided_grammar"}) {
    if (!is_blank(body[name].json())) body[name].refuse("is not supported; use response_format with a JSON schema");
  }
}

std::vector<engine::TokenBias> read_logit_bias(const Field& field, int vocabulary_size) {
  if (is_blank(field.json())) return {};
  if (!field.json().is_object() || field.json().size() > kMaxBiases) {
    field.refuse(fmt::format("must be an object that maps at most {} token ids to numbers", kMaxBiases));
  }
  std::map<int, float> by_token;
  for (const auto& member : field.json().items()) {
    const std::string& key = member.key();
    int token = -1;
    const bool is_number = std::from_chars(key.data(), key.data() + key.size(), token).ptr == key.data() + key.size();
    if (!is_number || token < 0 || token >= vocabulary_size) {
      field.refuse(
          fmt::format("has the key \"{:.32}\", which is not a token id from 0 to {}", key, vocabulary_size - 1));
    }
    by_token[token] = field[key].number(-kMaxBias, kMaxBias).value_or(0);
  }
  std::vector<engine::TokenBias> biases;
  for (const auto& [token, bias] : by_token) biases.push_back({token, bias});
  return biases;
}

/// -1 asks for a random one, as in llama.cpp.
std::optional<std::uint64_t> read_seed(const Field& seed) {
  if (!seed.present()) return std::nullopt;
  if (!seed.json().is_number_integer()) seed.refuse("must be a whole number of at most 64 bits");
  if (!seed.json().is_number_unsigned() && seed.json() == -1) return random_bits();
  return seed.json().get<std::uint64_t>();
}

SamplingSettings read_sampling(const Field& body, const RequestDefaults& defaults, SamplingSettings preset) {
  const SamplingChoices asked{
      .presence_penalty = body["presence_penalty"].number(-kMaxPenalty, kMaxPenalty),
      .frequency_penalty = body["frequency_penalty"].number(-kMaxPenalty, kMaxPenalty),
      .temperature = body["temperature"].number(0, kMaxTemperature),
      .top_k = body["top_k"].saturated_integer(-1),
      .top_p = body["top_p"].number(0, 1),
      .min_p = body["min_p"].number(0, 1),
      .seed = read_seed(body["seed"]),
      .repetition_penalty = body["repetition_penalty"].number(kMinRepetitionPenalty, kMaxRepetitionPenalty)};
  preset.seed = random_bits();
  SamplingSettings settings = asked.over(defaults.sampling.over(preset));
  settings.top_k = std::max(settings.top_k, 0);
  if (settings.top_p == 0 || defaults.greedy) {  // A nucleus of no mass still holds the best token.
    settings.temperature = 0;
    settings.top_p = 1;
  }
  return settings;
}

/// -1 asks for no limit, as in llama.cpp.
std::optional<int> read_max_tokens(const Field& body, const char* name, std::optional<int> fallback) {
  const Field newer = body["max_completion_tokens"];
  const std::optional<int> asked = (newer.present() ? newer : body[name]).saturated_integer(-1);
  if (asked == -1) return std::nullopt;
  return asked ? asked : fallback;
}

std::vector<std::string> read_stops(const Field& stop) {
  const std::vector<Field> items = stop.json().is_array() || !stop.present() ? stop.items() : std::vector{stop};
  if (items.size() > kMaxStops) stop.refuse(fmt::format("must have at most {} strings", kMaxStops));
  std::vector<std::string> stops;
  for (const Field& item : items) {
    stops.push_back(item.required_string());
    if (stops.back().size() > kMaxStopBytes) item.refuse(fmt::format("must have at most {} bytes", kMaxStopBytes));
  }
  return stops;
}

Json usage(const engine::Finish& finish) {
  return {{"prompt_tokens", finish.prompt_tokens},
          {"completion_tokens", finish.completion_tokens},
          {"total_tokens", finish.prompt_tokens + finish.completion_tokens},
          {"prompt_tokens_details", {{"cached_tokens", finish.cache.cached_tokens}}}};
}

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

std::string event(const std::string& data) { return "data: " + data + "\n\n"; }

}  // namespace

engine::Request read_generation(const Field& body, const ServedModel& model, const SamplingSettings& preset,
                                const GenerationFields& fields) {
  refuse_unsupported(body);
  const RequestDefaults& defaults = model.defaults;
  engine::Request request;
  request.sampling = read_sampling(body, defaults, preset);
  request.max_tokens = read_max_tokens(body, fields.max_tokens, defaults.max_tokens);
  request.stop = read_stops(body[fields.stop]);
  request.ignore_eos = body["ignore_eos"].boolean().value_or(false);
  request.logit_bias = read_logit_bias(body["logit_bias"], model.tokenizer.size());
  request.queue_timeout = defaults.queue_timeout;
  return request;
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
  for (std::size_t index = 0; index < prompts * each; ++index) slots_.push_back({make_choice(index / each)});
}

/// Some chat clients count only parsed chunks as a sign of life.
std::string OpenAiReply::heartbeat() const {
  if (names_.delta == nullptr) return http::kCommentHeartbeat;
  const Json choice = {{names_.delta, Json::object()}, {"index", 0}, {"finish_reason", nullptr}};
  return event(to_text(envelope(Json::array({choice}))));
}

void OpenAiReply::add_scores(int choice, const engine::PromptScores& scores) {
  slots_[choice].choice->add_scores(scores);
}

void OpenAiReply::add_output(int choice, const engine::Output& output) {
  Slot& slot = slots_[choice];
  if (returns_token_ids_) {
    for (const engine::Sample& sample : output.tokens) slot.token_ids.push_back(sample.token);
  }
  slot.choice->add_output(output);
}

void OpenAiReply::end_choice(int choice, const engine::Finish& finish) {
  slots_[choice].finish_reason = slots_[choice].choice->end(finish);
}

/// A choice that has ended waits for the last chunk.
std::string OpenAiReply::take_events() {
  std::string events;
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    const Slot& slot = slots_[index];
    if (slot.finish_reason != nullptr || (!slot.choice->has_news() && slot.token_ids.empty())) continue;
    events += event(to_text(envelope(Json::array({take_choice(index)}))));
  }
  return events;
}

std::string OpenAiReply::finish(const engine::Finish& finish) {
  Json last = envelope(Json::array());
  std::string earlier;
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    last["choices"].push_back(take_choice(index));
    const bool more_follows = index + 1 < slots_.size() || includes_usage_;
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
  Slot& slot = slots_[index];
  Json choice = slot.choice->take_members();
  choice["index"] = index;
  if (returns_token_ids_) choice["token_ids"] = std::exchange(slot.token_ids, {});
  choice["finish_reason"] = slot.finish_reason != nullptr ? Json(slot.finish_reason) : Json();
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
