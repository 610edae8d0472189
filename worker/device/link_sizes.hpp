// The GPU memory that the routes between ranks take. It needs no CUDA, so plans for imagined cards use it too.
#pragma once

#include <cstddef>

#include "worker/device/device.hpp"

namespace tandem::worker {

/// For each rank, in each rank's mailbox: a round's rows, in two epochs.
inline constexpr std::size_t kMailboxBytes = sizeof(Half) * 2 * kMaxRoundRows * kernels::kMaxNormWidth;
inline constexpr int kSealHalves = 16;  ///< After each row that a copy engine carries.

/// The rows of the model's width that fill a lane. More are sent in several trips. The extra ones let a pass cut its
/// chunk at a whole page.
inline int rows_in_lane(const CollectiveOptions& options) { return options.max_rows / kLanes + kPageTokens; }

/// Between two cards there is one path, which the copy engines fill, so NCCL is not worth its memory.
inline bool nccl_competes(const CollectiveOptions& options, int ranks) {
  return options.route == proto::Route::kAuto && ranks > 2;
}

/// The most that choose_gpu_collective() takes.
inline std::size_t gpu_collective_bytes(const CollectiveOptions& options, int ranks) {
  // Small buffers, streams, and the driver's rounding of the large buffers.
  constexpr std::size_t kSlackBytes = std::size_t{16} << 20U;
  // An allowance for NCCL's own code and buffers, which it keeps even if it is not chosen.
  constexpr std::size_t kNcclBytes = std::size_t{256} << 20U;
  const std::size_t lanes = sizeof(Half) * 2 * kLanes * rows_in_lane(options) * (options.width + kSealHalves);
  const bool uses_nccl = options.route == proto::Route::kNccl || nccl_competes(options, ranks);
  return kMailboxBytes * ranks + lanes + kSlackBytes + (uses_nccl ? kNcclBytes : 0);
}

}  // namespace tandem::worker
