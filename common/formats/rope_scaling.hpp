// The RoPE scaling that a file may ask for. Tandem computes YaRN, with its usual constants, and no other kind.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "common/model/config.hpp"

namespace tandem {

struct RopeScaling {
  std::string type;  ///< Such as "yarn" or "linear".
  double factor = 1;
  int trained_positions = 0;
  std::map<std::string, double> constants{};  ///< Those that the file states, by their names in transformers.
};

/// Sets the config's `yarn_factor` and `max_positions`, or throws Error for a scaling that Tandem would compute
/// wrongly.
void apply_rope_scaling(const std::filesystem::path& model, const RopeScaling& scaling, ModelConfig& config);

}  // namespace tandem
