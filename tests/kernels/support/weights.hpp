// Random weight matrices, stored as a model file would.
#pragma once

#include <string>
#include <vector>

#include "kernels/linear.hpp"

namespace tandem::kernels::test {

struct StoredRows {
  BlockType type;
  int count;
  int input = -1;  ///< As in SourceRow.
};

struct WeightShape {
  std::vector<StoredRows> stack;
  std::vector<ColumnRun> runs;
  WeightRole role = WeightRole::kProjection;
  bool scaled = false;  ///< Each row has a scale.
  std::vector<InputMap> inputs{};

  [[nodiscard]] std::string describe() const;
};

/// Weights are near 0.02, as a trained model's are, but for a few blocks that are 30 times larger.
WeightSource random_weights(const WeightShape& shape);

/// The width of the x that it multiplies.
int input_width(const WeightShape& shape);

/// The row that multiplies x itself, found from the definition of an InputMap, one element at a time.
std::vector<float> decode_row(const WeightSource& source, int row);

}  // namespace tandem::kernels::test
