// Checks products on rows of the model's own matrices, since each stored type has its own decoder on the GPU.
#pragma once

#include <set>
#include <tuple>

#include "worker/check/case.hpp"
#include "worker/model/matrix_share.hpp"

namespace tandem::worker::self_check {

/// The first rows of one matrix of each kind that a rank loads. It is valid while their ModelFile lives.
class MatrixSamples {
 public:
  /// Reads no weights.
  void add(const MatrixShare& share);
  [[nodiscard]] std::vector<Case> cases() const;

 private:
  /// Role, type, columns, and whether the input is mapped, the matrix has other types too, and it is compact.
  std::set<std::tuple<kernels::WeightRole, BlockType, int, bool, bool, bool>> kinds_;
  std::vector<MatrixShare> samples_;
};

}  // namespace tandem::worker::self_check
