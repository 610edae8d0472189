// Links on the GPUs' copy engines. Their streams wait on counters in host memory, so a transfer takes no SM, and a bad
// peer-to-peer path can lose data but cannot stall it.
#pragma once

#include "worker/device/cuda/link.hpp"
#include "worker/device/cuda/shared_buffers.hpp"

namespace tandem::worker {

/// Copies straight into the peers' inboxes.
std::unique_ptr<Link> open_peer_link(HostGroup& group, std::size_t bytes, Exports& exports);

/// Copies to host memory, from where the peers copy.
std::unique_ptr<Link> open_host_link(HostGroup& group, std::size_t bytes);

}  // namespace tandem::worker
