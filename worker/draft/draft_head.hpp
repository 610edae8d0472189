// The head that drafts are drawn with: some rows of the real one, at 4 bits. It is read once for every draft, and its
// errors cost only acceptance, so this is the one place where weights are requantized.
#pragma once

#include <span>

#include "common/quant/stored_matrix.hpp"
#include "worker/model/shard_loader.hpp"

namespace tandem::worker {

/// `head` as Q4_K, whose rows are made when they are asked for, or as it is if it has no more than about 4 bits.
StoredMatrix as_draft_head(StoredMatrix head);

/// This rank's part of the head for `vocabulary`, which is ascending token ids.
Head load_draft_head(ShardLoader& loader, std::span<const int> vocabulary);

}  // namespace tandem::worker
