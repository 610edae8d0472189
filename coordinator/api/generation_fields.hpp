// The fields that steer generation. Every protocol accepts all of them, since clients mix their spellings.
#pragma once

#include "coordinator/api/json.hpp"
#include "coordinator/api/served_model.hpp"

namespace tandem::api {

/// The names that differ between the protocols.
struct GenerationFields {
  const char* max_tokens;
  const char* stop;
};

/// Reads sampling, limits and stops; the prompt and log-probabilities are left to the caller. `preset` lies under the
/// server's defaults. Refuses fields that would change the result but are not supported.
engine::Request read_generation(const Field& body, const ServedModel& model, const SamplingSettings& preset,
                                const GenerationFields& fields);

}  // namespace tandem::api
