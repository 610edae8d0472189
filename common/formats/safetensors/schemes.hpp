// How each quantizer spreads a matrix over several tensors. Schemes mix within a folder, so the tensors of each module
// decide, and not the config.
#pragma once

#include <string>
#include <vector>

#include "common/formats/safetensors/shards.hpp"
#include "common/quant/stored_matrix.hpp"

namespace tandem::safetensors {

/// What the tensors cannot tell.
struct SchemeSettings {
  int gptq_zero_bias = 1;  ///< GPTQ's first format stores each zero point less this.
};

/// Whether there is a matrix `name`, which ends in ".weight", in any scheme.
bool has_matrix(const Shards& shards, const std::string& name);

/// Whether the tensor `suffix`, such as "weight_scale", of the module of matrix `name` either goes into that matrix or
/// has no bearing on its product.
bool belongs_to_matrix(const Shards& shards, const std::string& name, const std::string& suffix);

// As in ModelFile.
StoredMatrix read_matrix(const Shards& shards, const SchemeSettings& settings, const std::string& name, int rows,
                         int columns);
std::vector<float> read_values(const Shards& shards, const SchemeSettings& settings, const std::string& name,
                               int count);

}  // namespace tandem::safetensors
