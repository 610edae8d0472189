// Checks the choice of experts, and products with experts that are made of the model's own rows.
#pragma once

#include "worker/check/case.hpp"
#include "worker/model/matrix_share.hpp"

namespace tandem::worker::self_check {

/// A few small experts, each with the first rows of `part` in another order.
MatrixShare sample_experts(const MatrixPart& part, const std::vector<kernels::ColumnRun>& runs);

/// `source` is such a sample, which reads `width` columns of x, and which the user is told of as `weights`.
std::vector<Case> expert_cases(const kernels::WeightSource& source, int width, const std::string& weights);

Case routing_case(const ExpertConfig& experts);

}  // namespace tandem::worker::self_check
