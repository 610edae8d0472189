// The head that drafts are drawn with: some rows of the real one, at 4 bits. A drafter's weights are read once for
// every draft, and their errors cost only acceptance, so they are the only quantized weights that are rounded again.
#pragma once

#include <span>

#include "common/quant/stored_matrix.hpp"
#include "worker/model/shard_loader.hpp"

namespace tandem::worker {

/// `matrix` as Q4_K, whose rows are made when they are asked for, or as it is if it has no more than about 4 bits.
StoredMatrix in_four_bits(StoredMatrix matrix);

/// This rank's part of the head for `vocabulary`, which is ascending token ids.
Head load_draft_head(ShardLoader& loader, std::span<const int> vocabulary);

}  // namespace tandem::worker
