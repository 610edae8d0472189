#pragma once

#include "kernels/linear.hpp"

namespace tandem::kernels::bench {

inline constexpr float kWeightDeviation = 0.02F;  ///< As in a trained model.

struct MatrixShape {
  int outputs = 0;
  int columns = 0;
  WeightRole role = WeightRole::kProjection;
  bool compact = false;  ///< As in WeightSource.
};

/// Its rows overlap in a small pool of random blocks, so that even the largest is made at once. The `types`
/// get equal shares of the rows.
WeightSource random_matrix(const MatrixShape& shape, const std::vector<BlockType>& types);

}  // namespace tandem::kernels::bench
