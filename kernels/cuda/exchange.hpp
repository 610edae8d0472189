// Kernels that exchange a round's rows between ranks. Updates travel as FP16, and every rank adds them in FP32 in rank
// order, its own as rounded as the others', so that all ranks and all routes get the same bits.
//
// Each rank has a box that all can reach, cut into channels of one row. A block takes a channel, and uses its two
// halves in turn. Two are enough, since a rank cannot finish an exchange before its peers have begun it. The turns are
// counted on the device, so graphs replay.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/runtime.hpp"
#include "kernels/norm.hpp"
#include "kernels/sampling.hpp"

namespace tandem::kernels::cuda {

inline constexpr int kPacketBytes = 16;
inline constexpr int kChannels = kMaxRoundRows;
inline constexpr int kChannelPackets = kMaxNormWidth * sizeof(Half) / kPacketBytes;
inline constexpr int kMarkerByte = 0xFF;  ///< A word of these is a NaN; one in the data is sent as another NaN.

/// How a rank learns that a peer's row is there.
enum class Signal : std::uint8_t {
  /// For boxes in device memory, which start out filled with kMarkerByte. A thread stores its packet in each peer's
  /// box, polls its own until no marker is left, and puts the marker back. An exchange costs one trip.
  kMarker,
  /// For boxes in host memory, which start out zeroed. A block stores its row in its own box, then raises a flag that
  /// one thread of each peer polls. A row crosses the bus once in each direction, and nothing is cleared.
  kFlag,
};

constexpr std::size_t box_bytes(int ranks) {
  return std::size_t{2} * ranks * kChannels * kChannelPackets * kPacketBytes;
}

struct Mailbox {
  Signal signal = Signal::kMarker;
  int rank = 0;
  int ranks = 0;
  std::array<std::byte*, kMaxRanks> boxes{};
  unsigned* turns = nullptr;     ///< [kChannels], on this rank's device.
  unsigned* may_send = nullptr;  ///< Likewise, for Signal::kFlag. All are 0 between exchanges.
  std::uint64_t patience_ns = 0;
  /// In pinned memory. Set when a wait outlasts the patience; all later waits then give up, and results are void.
  int* timed_out = nullptr;
  unsigned long long* waited_ns = nullptr;  ///< On the device. The first channel of each exchange adds its wait.
};

/// AddNorm of the sum of all ranks' updates, for up to kChannels rows.
void exchange_add_norm(const Context& context, const Mailbox& mailbox, const AddNorm& op);

/// Summarize, an exchange of the summaries, and Pick. The summaries stay on the chip, so neither op's `summaries` is
/// used.
void exchange_sample(const Context& context, const Mailbox& mailbox, const Summarize& own, const Pick& op);

/// `all` becomes every rank's `bytes` in rank order; they are a multiple of kPacketBytes.
void exchange_all_gather(const Context& context, const Mailbox& mailbox, const void* mine, void* all,
                         std::size_t bytes);

}  // namespace tandem::kernels::cuda
