// The head that drafts are drawn with: some rows of the real one, at 4 bits. It is read once for every draft, and its
// errors cost only acceptance, so this is the one place where weights are requantized.
#pragma once

#include <span>

#include "common/model/model_file.hpp"
#include "kernels/linear.hpp"

namespace tandem::worker {

/// Rows `ids` of `head` as Q4_K, in memory that the result owns.
kernels::WeightSource make_draft_head(const StoredMatrix& head, std::span<const int> ids);

/// The same shape and type with no data, to ask a backend for its size.
kernels::WeightSource draft_head_outline(const StoredMatrix& head, std::span<const int> ids);

}  // namespace tandem::worker
