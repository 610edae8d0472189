#pragma once

#include "kernels/linear.hpp"

namespace tandem::kernels::bench {

inline constexpr float kWeightDeviation = 0.02F;  ///< As in a trained model.

struct MatrixShape {
  int outputs = 0;
  int columns = 0;
  WeightRole role = WeightRole::kProjection;
};

/// Its rows overlap in a small pool of random blocks, so that even the largest is made at once.
WeightSource random_matrix(const MatrixShape& shape, BlockType type);

}  // namespace tandem::kernels::bench
