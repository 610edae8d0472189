// Random weight matrices, stored as a model file would.
#pragma once

#include <string>
#include <vector>

#include "kernels/linear.hpp"

namespace tandem::kernels::test {

struct StoredRows {
  BlockType type;
  int count;
};

struct WeightShape {
  std::vector<StoredRows> stack;
  std::vector<ColumnRun> runs;
  WeightRole role = WeightRole::kProjection;

  [[nodiscard]] std::string describe() const;
};

/// Weights are near 0.02, as a trained model's are, but for a few blocks that are 30 times larger.
WeightSource random_weights(const WeightShape& shape);

std::vector<float> decode_row(const WeightSource& source, int row);

}  // namespace tandem::kernels::test
