#pragma once

#include "proto/messages.hpp"

namespace tandem::worker {

class Runner;

/// The prompt lengths of a warm-up, in ascending order. The last is a whole chunk, or all that the pages hold.
std::vector<int> warm_up_lengths(const proto::Load& load);

/// Runs prompts and a round, so that the driver and cuBLAS load their kernels now. One that does not work or fit then
/// stops the start, and not a request. All ranks must begin together, since an exchange waits only so long.
void warm_up(Runner& runner, const proto::Load& load, int vocab_size);

}  // namespace tandem::worker
