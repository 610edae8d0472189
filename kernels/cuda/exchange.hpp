// Kernels that move rows between ranks. Updates travel as FP16, and every rank adds them in FP32 in rank order, its own
// as rounded as the others', so that all ranks and all routes get the same bits.
//
// The packet mailbox. Each rank has an inbox that the others can write, filled with a marker. A thread stores its 16
// bytes in each peer's inbox, polls its own until no marker is left, and puts the marker back: the data is its own
// flag, so an exchange costs one trip. A block owns a channel, whose two halves it uses in turn. Two are enough, since
// a rank cannot finish an exchange before its peers have begun it. The turn is kept on the device, so graphs replay.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/runtime.hpp"
#include "kernels/norm.hpp"

namespace tandem::kernels::cuda {

inline constexpr int kPacketBytes = 16;
inline constexpr int kChannels = kMaxRoundRows;
inline constexpr int kChannelPackets = kMaxNormWidth * sizeof(Half) / kPacketBytes;
inline constexpr int kMarkerByte = 0xFF;  ///< A word of these is a NaN; one in the data is sent as another NaN.

constexpr std::size_t inbox_bytes(int ranks) {
  return std::size_t{2} * ranks * kChannels * kChannelPackets * kPacketBytes;
}

struct Mailbox {
  int rank = 0;
  int ranks = 0;
  std::array<std::byte*, kMaxRanks> inboxes{};  ///< Each [half][sender][channel][packet].
  unsigned* turns = nullptr;                    ///< [kChannels], on this rank's device.
  std::uint64_t patience_ns = 0;
  /// In pinned memory. Set when a wait outlasts the patience; all later waits then give up, and results are void.
  int* timed_out = nullptr;
  unsigned long long* waited_ns = nullptr;  ///< On the device. The first thread of each exchange adds its wait.
};

/// AddNorm of the sum of all ranks' updates, for up to kChannels rows.
void exchange_add_norm(const Context& context, const Mailbox& mailbox, const AddNorm& op);

/// `all` becomes every rank's `bytes` in rank order; they are a multiple of kPacketBytes. Once it ends, what each rank
/// wrote in earlier kernels is visible too.
void exchange_all_gather(const Context& context, const Mailbox& mailbox, const void* mine, void* all,
                         std::size_t bytes);

/// FP16 [rows, width] for each rank, or null.
using RankRows = std::array<Half*, kMaxRanks>;

/// Writes the op's update to each destination.
void send_update(const Context& context, const AddNorm& op, const RankRows& destinations);

/// AddNorm of the sum of the first `ranks` updates. The null one among them, if any, is the op's own.
void add_norm_received(const Context& context, const AddNorm& op, const RankRows& updates, int ranks);

}  // namespace tandem::kernels::cuda
