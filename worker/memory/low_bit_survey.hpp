// Finds the matrices that have a compact and an expanded form, and times the two on the card.
#pragma once

#include <map>
#include <vector>

#include "kernels/backend.hpp"
#include "proto/arrangement.hpp"
#include "worker/model/matrix_share.hpp"

namespace tandem::worker {

/// The experts' kernels have no compact decoders.
inline bool may_be_compact(const MatrixShare& share) { return share.role != kernels::WeightRole::kExperts; }
/// Whether the plan chooses the form of this matrix. A table that is only looked up gains nothing by growing.
bool has_two_forms(const kernels::Backend& backend, const MatrixShare& share);

/// It is valid while the matrices' ModelFile lives.
class LowBitSurvey {
 public:
  explicit LowBitSurvey(kernels::Backend& backend) : backend_(backend) {}

  /// Of a matrix that has_two_forms(). Reads no weights.
  void add(const MatrixShare& share);
  [[nodiscard]] const std::vector<proto::LowBitMatrix>& matrices() const { return matrices_; }
  /// Takes some hundred MiB of the backend's memory for a moment.
  [[nodiscard]] proto::FormTimes time() const;

 private:
  struct TypeSample {
    MatrixShare rows;           ///< Some of one matrix.
    std::uint64_t weights = 0;  ///< Of the type, in all matrices.
  };

  kernels::Backend& backend_;
  std::vector<proto::LowBitMatrix> matrices_;
  std::map<BlockType, TypeSample> samples_;
};

}  // namespace tandem::worker
