#include "coordinator/api/openai.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <random>
#include <utility>

#include "coordinator/api/errors.hpp"
#include "coordinator/text/utf8.hpp"

namespace tandem::api {
namespace {

constexpr std::size_t kMaxStops = 64;
constexpr std::size_t kMaxStopBytes = 4096;
constexpr const char* kDone = "data: [DONE]\n\n";

std::uint64_t random_bits() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

bool is_blank(const Json& value) {
  return value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
}

void refuse_unsupported(const Field& body) {
  for (const char* name : {"n", "best_of", "repetition_penalty"}) {
    if (body[name].present() && body[name].json() != 1) body[name].refuse("other than 1 is not supported");
  }
  if (body["min_tokens"].saturated_integer(0) > 0) body["min_tokens"].refuse("is not supported; see ignore_eos");
  for (const char* name : {"logit_bias", "stop_token_ids", "suffix", "functions", "grammar", "json_schema",
                           "structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar"}) {
    const Field field = body[name];
    if (!is_blank(field.json())) field.refuse("is not supported; leave it out");
  }
  const Field format = body["response_format"]["type"];
  if (format.string().value_or("text") != "text") format.refuse("other than \"text\" is not supported");
}

/// -1 asks for a random one, as in llama.cpp.
std::optional<std::uint64_t> read_seed(const Field& seed) {
  if (!seed.present()) return std::nullopt;
  if (!seed.json().is_number_integer()) seed.refuse("must be a whole number of at most 64 bits");
  if (!seed.json().is_number_unsigned() && seed.json() == -1) return random_bits();
  return seed.json().get<std::uint64_t>();
}

SamplingSettings read_sampling(const Field& body, const RequestDefaults& defaults, SamplingSettings preset) {
  const SamplingChoices asked{.presence_penalty = body["presence_penalty"].number(-kMaxPenalty, kMaxPenalty),
                              .frequency_penalty = body["frequency_penalty"].number(-kMaxPenalty, kMaxPenalty),
                              .temperature = body["temperature"].number(0, kMaxTemperature),
                              .top_k = body["top_k"].saturated_integer(-1),
                              .top_p = body["top_p"].number(0, 1),
                              .min_p = body["min_p"].number(0, 1),
                              .seed = read_seed(body["seed"])};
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
std::optional<int> read_max_tokens(const Field& body, std::optional<int> fallback) {
  const Field newer = body["max_completion_tokens"];
  const std::optional<int> asked = (newer.present() ? newer : body["max_tokens"]).saturated_integer(-1);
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

engine::Request read_generation(const Field& body, const RequestDefaults& defaults, const SamplingSettings& preset) {
  refuse_unsupported(body);
  engine::Request request;
  request.sampling = read_sampling(body, defaults, preset);
  request.max_tokens = read_max_tokens(body, defaults.max_tokens);
  request.stop = read_stops(body["stop"]);
  request.ignore_eos = body["ignore_eos"].boolean().value_or(false);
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

OpenAiReply::OpenAiReply(const Field& body, const std::string& model_id, const Names& names)
    : streamed_(body["stream"].boolean().value_or(false)),
      includes_usage_(body["stream_options"]["include_usage"].boolean().value_or(false)),
      returns_token_ids_(body["return_token_ids"].boolean().value_or(false)),
      id_(fmt::format("{}-{:016x}", names.id_prefix, random_bits())),
      model_id_(model_id),
      object_(streamed_ ? names.chunk_object : names.object),
      created_(std::time(nullptr)) {}

void OpenAiReply::add_output(const engine::Output& output) {
  if (returns_token_ids_) {
    for (const engine::Sample& sample : output.tokens) token_ids_.push_back(sample.token);
  }
  collect(output);
}

std::string OpenAiReply::take_events() {
  if (!has_news() && token_ids_.empty()) return "";
  return event(to_text(envelope(take_choices(nullptr))));
}

std::string OpenAiReply::finish(const engine::Finish& finish) {
  Json last = envelope(take_choices(finish.reason == engine::FinishReason::kLength ? "length" : "stop"));
  std::string earlier;
  if (streamed_ && includes_usage_) earlier = event(to_text(std::exchange(last, envelope(Json::array()))));
  if (!streamed_ || includes_usage_) last["usage"] = usage(finish);
  last["timings"] = timings(finish);
  return streamed_ ? earlier + event(to_text(last)) + kDone : to_text(last);
}

std::string OpenAiReply::fail(const std::string& message) {
  const std::string body = error_response({.status = 500, .message = message}).body;
  return streamed_ ? event(body) + kDone : body;
}

Json OpenAiReply::take_choices(const char* finish_reason) {
  Json choice = take_members(finish_reason != nullptr);
  choice["index"] = 0;
  if (returns_token_ids_) choice["token_ids"] = std::exchange(token_ids_, {});
  choice["finish_reason"] = finish_reason != nullptr ? Json(finish_reason) : Json();
  return Json::array({std::move(choice)});
}

Json OpenAiReply::envelope(Json choices) const {
  return {
      {"id", id_}, {"object", object_}, {"created", created_}, {"model", model_id_}, {"choices", std::move(choices)}};
}

}  // namespace tandem::api
