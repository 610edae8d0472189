#include "common/formats/rope_scaling.hpp"

#include <fmt/format.h>

#include <cmath>

#include "common/error.hpp"
#include "common/yarn.hpp"

namespace tandem {

void apply_rope_scaling(const std::filesystem::path& model, const RopeScaling& scaling, ModelConfig& config) {
  const auto refuse = [&](const std::string& request) {
    throw Error(
        fmt::format("{} asks for {}. Tandem computes only YaRN, with its usual constants and a factor of up to {}. Use "
                    "the model as it was released, with --rope yarn.",
                    model.string(), request, kMaxYarnFactor));
  };
  if (scaling.type != "yarn") refuse("RoPE scaling of type " + scaling.type);
  if (!(scaling.factor >= 1 && scaling.factor <= kMaxYarnFactor)) {
    refuse(fmt::format("a YaRN factor of {:g}", scaling.factor));
  }
  const std::map<std::string, double> usual = {{"attention_factor", 1 + 0.1 * std::log(scaling.factor)},
                                               {"beta_fast", 32},
                                               {"beta_slow", 1},
                                               {"extrapolation_factor", 1},
                                               {"truncate", 1}};
  for (const auto& [name, value] : scaling.constants) {
    const bool is_usual = usual.contains(name) && std::abs(value - usual.at(name)) < 1e-3;
    if (!is_usual) refuse(fmt::format("YaRN with {} {:g}", name, value));
  }
  config.yarn_factor = static_cast<float>(scaling.factor);
  config.max_positions = scaling.trained_positions;
}

}  // namespace tandem
