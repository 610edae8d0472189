// A rank's part of the file's matrices, in the form that a backend loads.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "common/quant/stored_matrix.hpp"
#include "kernels/linear.hpp"

namespace tandem::worker {

struct MatrixPart {
  StoredMatrix stored;
  std::vector<int> rows;  ///< Logical ones.
};

struct MatrixShare {
  kernels::WeightRole role = kernels::WeightRole::kProjection;
  std::vector<MatrixPart> parts;  ///< Stacked. Their `stored.input` maps the rank's x to the columns of `runs`.
  std::vector<kernels::ColumnRun> runs;
  int experts = 0;              ///< As in WeightSource.
  bool alternates = false;      ///< The rows are taken from the first and the second half of the stack in turn.
  bool only_looked_up = false;  ///< An embedding table that is not also the head.
  bool on_host = false;         ///< Of such a table.
  bool compact = false;         ///< As in kernels::WeightSource.

  /// With no rows' data, to ask a backend for its size.
  [[nodiscard]] kernels::WeightSource outline() const;
  /// Runs the parts' writers, if they have any. `file` keeps the other rows' memory.
  [[nodiscard]] kernels::WeightSource source(const std::shared_ptr<const void>& file) const;
};

/// All rows of `stored`, for a rank whose x holds only these `inputs` of the whole.
///
/// A block or a Hadamard transform cannot be cut. One that needs several ranks' inputs goes to each of them, with zeros
/// for the inputs that it lacks: the product is linear, so the ranks' results still add up.
/// The columns are cut at multiples of `least_grain`, a power of two.
MatrixShare share_of_columns(StoredMatrix stored, std::span<const int> inputs, int least_grain = 1);

std::vector<int> integers_from(int first, int count);

}  // namespace tandem::worker
