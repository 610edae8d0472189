// Exchanges through NCCL. It only moves the updates, so that they are added as on every other route.
#pragma once

#include "worker/device/cuda/gpu_collective.hpp"

namespace tandem::worker {

/// What NCCL cannot find out for itself. Only a process's first communicator heeds it.
struct NcclHints {
  bool peer_to_peer_works = false;
  bool ranks_share_a_card = false;
};

/// All ranks call it together. If one cannot connect, all throw Error.
std::unique_ptr<GpuCollective> open_nccl_collective(const kernels::cuda::Context& context, HostGroup& group,
                                                    const CollectiveOptions& options, const NcclHints& hints);

}  // namespace tandem::worker
