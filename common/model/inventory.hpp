#pragma once

#include <string>
#include <vector>

#include "common/model/config.hpp"

namespace tandem {

struct MatrixShape {
  std::string name;  ///< As ModelFile takes it.
  int rows = 0;
  int columns = 0;
};

/// The matrices of the text model, with those of its MTP layer if it has one, but without a draft head.
std::vector<MatrixShape> list_matrices(const ModelConfig& config);

}  // namespace tandem
