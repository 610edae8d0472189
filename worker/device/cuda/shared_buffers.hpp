// A buffer for each rank, which the GPUs of all ranks can read and write.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "common/limits.hpp"
#include "worker/device/host_group.hpp"

namespace tandem::worker {

/// They start out zeroed. All ranks open theirs together; if one cannot, all throw Error.
struct SharedBuffers {
  std::array<std::byte*, kMaxRanks> on_gpu{};   ///< The address of each rank's, as this GPU sees it.
  std::array<std::byte*, kMaxRanks> on_host{};  ///< Null for device memory.
  std::vector<std::shared_ptr<void>> holds;     ///< Keep the addresses valid.
};

/// Device memory that peers have open must not be freed. Whoever holds this drops it after a barrier that follows the
/// end of the SharedBuffers.
using Exports = std::vector<std::shared_ptr<void>>;

/// In each rank's device memory, reached peer to peer. This rank's buffer is added to `exports`.
SharedBuffers share_device_memory(HostGroup& group, std::size_t bytes, Exports& exports);

/// In pinned host memory, which needs no link between the GPUs.
SharedBuffers share_host_memory(HostGroup& group, std::size_t bytes);

}  // namespace tandem::worker
