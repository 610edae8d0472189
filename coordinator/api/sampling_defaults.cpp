#include "coordinator/api/sampling_defaults.hpp"

#include "common/model/config.hpp"

namespace tandem::api {

SamplingSettings SamplingChoices::over(const SamplingSettings& base) const {
  return {.presence_penalty = presence_penalty.value_or(base.presence_penalty),
          .frequency_penalty = frequency_penalty.value_or(base.frequency_penalty),
          .temperature = temperature.value_or(base.temperature),
          .top_k = top_k.value_or(base.top_k),
          .top_p = top_p.value_or(base.top_p),
          .min_p = min_p.value_or(base.min_p),
          .seed = seed.value_or(base.seed),
          .repetition_penalty = repetition_penalty.value_or(base.repetition_penalty)};
}

ChatPresets chat_presets(const ModelConfig& model) {
  const bool is_small = model.layers.size() == 24 && (model.hidden_size == 1024 || model.hidden_size == 2048);
  if (!is_small) return {};
  return {.thinking = {.presence_penalty = 1.5F, .temperature = 1, .top_k = 20, .top_p = 0.95F},
          .not_thinking = {.presence_penalty = 2, .temperature = 1, .top_k = 20, .top_p = 1}};
}

}  // namespace tandem::api
