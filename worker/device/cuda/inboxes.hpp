// Memory that one rank reads and the other ranks' GPUs write.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "common/limits.hpp"
#include "worker/device/host_group.hpp"

namespace tandem::worker {

/// All ranks open theirs together. If one cannot, all throw Error.
struct Inboxes {
  std::array<std::byte*, kMaxRanks> addresses{};  ///< Of each rank's, as this GPU sees it.
  std::vector<std::shared_ptr<void>> holds;       ///< Keep the addresses valid.
};

/// In each rank's device memory, reached peer to peer. `own` is a whole allocation, which is to be freed only after
/// the other ranks have dropped their Inboxes.
Inboxes open_device_inboxes(HostGroup& group, const std::shared_ptr<std::byte[]>& own);

/// In pinned host memory, which needs no link between the GPUs.
Inboxes open_host_inboxes(HostGroup& group, std::size_t bytes);

}  // namespace tandem::worker
