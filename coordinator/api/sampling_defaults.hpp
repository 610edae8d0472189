#pragma once

#include <cstdint>
#include <optional>

#include "common/sampling.hpp"

namespace tandem {
struct ModelConfig;
}

namespace tandem::api {

/// The bounds of the settings, for flags and requests alike. The others run from 0, and probabilities to 1.
inline constexpr double kMaxPenalty = 2;
inline constexpr double kMaxTemperature = 1e6;
inline constexpr double kMinRepetitionPenalty = 0.01;
inline constexpr double kMaxRepetitionPenalty = 100;

/// The settings that the flags or a request name.
struct SamplingChoices {
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<std::uint64_t> seed;
  std::optional<float> repetition_penalty;

  [[nodiscard]] SamplingSettings over(const SamplingSettings& base) const;
};

/// Qwen's generation_config.json, which has no penalties.
inline constexpr SamplingSettings kPlainPreset{.temperature = 1, .top_k = 20, .top_p = 0.95F};

/// What Qwen's model cards recommend for a chat. The seeds are left at 0.
struct ChatPresets {
  SamplingSettings thinking = kPlainPreset;
  SamplingSettings not_thinking{.presence_penalty = 1.5F, .temperature = 0.7F, .top_k = 20, .top_p = 0.8F};
};

/// The 0.8B and the 2B have presets of their own, whatever template their files carry.
ChatPresets chat_presets(const ModelConfig& model);

}  // namespace tandem::api
