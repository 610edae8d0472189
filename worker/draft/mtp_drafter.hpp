// Drafts with the model's multi-token prediction (MTP) layer, one token a pass.
//
// The layer reads a token together with the model's hidden state for the token before it, and keeps its keys and values
// at that token's index. It reads each row's sample at the end of the step that drew it, before anyone knows which rows
// will be kept. That is sound because a kept draft equals its sample, and it lets the reply travel while the GPU works.
// The next round drafts from the layer's output for the last row that was kept.
//
// So the entry at a checkpoint's length was made from a token that a later prompt need not share. A checkpoint keeps
// the last hidden row, and a resume makes that one entry again, in a page of its own.
#pragma once

#include <memory>
#include <vector>

#include "worker/draft/drafter.hpp"

namespace tandem::worker {

/// `vocabulary` has the tokens that it may draft, ascending. Unless `as_stored`, the layer is rounded to 4 bits.
std::unique_ptr<Drafter> make_mtp_drafter(std::vector<int> vocabulary, bool as_stored);

}  // namespace tandem::worker
