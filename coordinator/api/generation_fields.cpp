#include "coordinator/api/generation_fields.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "coordinator/api/generation.hpp"
#include "coordinator/api/no_effect.hpp"

namespace tandem::api {
namespace {

constexpr std::size_t kMaxBiases = 1024;
constexpr double kMaxBias = 100;
constexpr std::size_t kMaxStops = 64;
constexpr std::size_t kMaxStopBytes = 4096;

bool is_blank(const Json& value) {
  return value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
}

void refuse_unsupported(const Field& body) {
  if (body["best_of"].present() && body["best_of"].json() != 1) body["best_of"].refuse("other than 1 is not supported");
  if (body["min_tokens"].saturated_integer(0) > 0) body["min_tokens"].refuse("is not supported; see ignore_eos");
  for (const char* name : {"stop_token_ids", "functions"}) {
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

/// Front ends forward llama.cpp's and Ollama's name with whatever was typed, so a bad value there is not refused.
std::optional<float> read_repetition_penalty(const Field& body) {
  const Field own = body["repetition_penalty"];
  if (own.present()) return own.number(kMinRepetitionPenalty, kMaxRepetitionPenalty);
  const Field alias = body["repeat_penalty"];
  const Json& other = alias.json();
  if (other.is_number() && other >= kMinRepetitionPenalty && other <= kMaxRepetitionPenalty) return other.get<float>();
  if (!other.is_null()) log_no_effect("unusable repeat_penalty", to_text(other));
  return std::nullopt;
}

SamplingSettings read_sampling(const Field& body, const RequestDefaults& defaults, SamplingSettings preset) {
  const SamplingChoices asked{.presence_penalty = body["presence_penalty"].number(-kMaxPenalty, kMaxPenalty),
                              .frequency_penalty = body["frequency_penalty"].number(-kMaxPenalty, kMaxPenalty),
                              .temperature = body["temperature"].number(0, kMaxTemperature),
                              .top_k = body["top_k"].saturated_integer(-1),
                              .top_p = body["top_p"].number(0, 1),
                              .min_p = body["min_p"].number(0, 1),
                              .seed = read_seed(body["seed"]),
                              .repetition_penalty = read_repetition_penalty(body)};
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
  const std::vector<Field> items = stop.one_or_many();
  if (items.size() > kMaxStops) stop.refuse(fmt::format("must have at most {} strings", kMaxStops));
  std::vector<std::string> stops;
  for (const Field& item : items) {
    stops.push_back(item.required_string());
    if (stops.back().size() > kMaxStopBytes) item.refuse(fmt::format("must have at most {} bytes", kMaxStopBytes));
  }
  return stops;
}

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

}  // namespace tandem::api
