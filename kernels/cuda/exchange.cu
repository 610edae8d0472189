#include "kernels/cuda/exchange.hpp"

#include <algorithm>

#include "kernels/cuda/norm.cuh"
#include "kernels/cuda/ops.hpp"
#include "kernels/cuda/pick.cuh"

namespace tandem::kernels::cuda {
namespace {

constexpr std::uint32_t kMarker = 0x01010101U * kMarkerByte;

// A pair of fences at system scope: whoever acquires a released value also sees all that was written before it.
__device__ void store_release(unsigned* to, unsigned value) {
  asm volatile("st.release.sys.global.u32 [%0], %1;" ::"l"(to), "r"(value) : "memory");
}

__device__ unsigned load_acquire(const unsigned* from) {
  unsigned value;
  asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
  return value;
}

__device__ std::uint64_t now_ns() {
  std::uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

/// One exchange on the block's channel, in which a thread handles one packet. The whole block calls send() and
/// finish(), with a barrier between them; threads that have a packet call receive() for each peer.
///
/// A block waits only for its peers' blocks of the same index, and for earlier blocks. Blocks start in the order of
/// their indices, so an exchange ends however few of them fit the card at once.
class Channel {
 public:
  __device__ explicit Channel(const Mailbox& mailbox) : mailbox_(mailbox), turn_(mailbox.turns[index_]) {}

  __device__ void finish() const {
    if (threadIdx.x == 0) mailbox_.turns[index_] = turn_ + 1;
  }

 protected:
  /// The thread's packet in a box that is laid out as [area][channel][packet].
  __device__ uint4* place(int owner, unsigned area) const {
    const unsigned packet = (area * kChannels + index_) * kChannelPackets + threadIdx.x;
    return reinterpret_cast<uint4*>(mailbox_.boxes[owner]) + packet;
  }

  /// Polls until `has_arrived`, or until the mailbox's patience ends.
  template <typename HasArrived>
  __device__ void await(HasArrived has_arrived) const {
    constexpr unsigned kPollsPerLookAtClock = 1024;
    const bool keeps_time = index_ == 0 && threadIdx.x == 0;
    const std::uint64_t start = keeps_time ? now_ns() : 0;
    std::uint64_t deadline = 0;
    for (unsigned polls = 1; !has_arrived(); ++polls) {
      if (polls % kPollsPerLookAtClock == 0 && gives_up(deadline)) return;
    }
    if (keeps_time) atomicAdd(mailbox_.waited_ns, now_ns() - start);
  }

  const Mailbox& mailbox_;
  int index_ = static_cast<int>(blockIdx.x);
  unsigned turn_;

 private:
  __device__ bool gives_up(std::uint64_t& deadline) const {
    volatile int* timed_out = mailbox_.timed_out;
    if (deadline == 0) deadline = now_ns() + mailbox_.patience_ns;
    if (now_ns() > deadline) *timed_out = 1;
    return *timed_out != 0;
  }
};

/// Signal::kMarker. A box's areas are [half][sender].
class MarkerChannel : public Channel {
 public:
  using Channel::Channel;

  /// Returns the packet as the peers will see it.
  __device__ uint4 send(uint4 packet, bool has_packet) const {
    packet = {min(packet.x, kMarker - 1), min(packet.y, kMarker - 1), min(packet.z, kMarker - 1),
              min(packet.w, kMarker - 1)};
    for (int peer = 0; has_packet && peer < mailbox_.ranks; ++peer) {
      if (peer != mailbox_.rank) store_volatile(place(peer, area(mailbox_.rank)), packet);
    }
    return packet;
  }

  __device__ uint4 receive(int sender) const {
    uint4* from = place(mailbox_.rank, area(sender));
    uint4 packet;
    await([&] {
      packet = load_volatile(from);
      return max(max(packet.x, packet.y), max(packet.z, packet.w)) != kMarker;
    });
    store_volatile(from, {kMarker, kMarker, kMarker, kMarker});
    return packet;
  }

 private:
  __device__ unsigned area(int sender) const { return turn_ % 2 * mailbox_.ranks + sender; }
};

/// Signal::kFlag. A box's areas are its two halves, then one whose channels begin with the count of rows sent on them.
class FlagChannel : public Channel {
 public:
  using Channel::Channel;

  /// Returns once all ranks have sent theirs.
  __device__ uint4 send(const uint4& packet, bool has_packet) const {
    volatile unsigned* may_send = mailbox_.may_send;
    if (index_ >= kWaveRows) {
      if (threadIdx.x == 0) {
        await([&] { return may_send[index_] != 0; });
        may_send[index_] = 0;
      }
      __syncthreads();
    }
    if (has_packet) store_volatile(place(mailbox_.rank, turn_ % 2), packet);
    __syncthreads();
    if (threadIdx.x == 0) {
      store_release(flag(mailbox_.rank), turn_ + 1);
      if (index_ + kWaveRows < gridDim.x) may_send[index_ + kWaveRows] = 1;
      for (int peer = 0; peer < mailbox_.ranks; ++peer) {
        if (peer != mailbox_.rank) await([&] { return load_acquire(flag(peer)) != turn_; });
      }
    }
    __syncthreads();
    return packet;
  }

  __device__ uint4 receive(int sender) const { return load_volatile(place(sender, turn_ % 2)); }

 private:
  /// A row leaves only when the one this far before it has arrived. Sent all at once, rows would also arrive together;
  /// in waves, the first are read while the others are written, and the bus works in both directions.
  static constexpr int kWaveRows = 16;

  __device__ unsigned* flag(int owner) const { return &place(owner, 2)->x; }
};

template <typename Line>
__global__ void __launch_bounds__(kMaxRowThreads)
    exchange_add_norm_kernel(const __grid_constant__ Mailbox mailbox, AddNorm op, unsigned long long* saturations) {
  const bool has_packet = thread_column() < op.norm.width;
  const int row = blockIdx.x;
  const Line channel(mailbox);
  const uint4 own = has_packet ? narrow(Columns::load(op.update, row, thread_column()), saturations) : uint4{};
  const uint4 sent = channel.send(own, has_packet);
  add_and_normalize_row(op, row, saturations, [&] {
    Columns sum{};
    for (int rank = 0; rank < mailbox.ranks; ++rank) {
      sum += widen(rank == mailbox.rank ? sent : channel.receive(rank));
    }
    return sum;
  });
  channel.finish();
}

/// An inactive row is sent too, since a later wave may wait for it.
template <typename Line>
__global__ void __launch_bounds__(kChoiceThreads)
    exchange_pick_kernel(const __grid_constant__ Mailbox mailbox, const RowSummary* slices, int count, Pick op) {
  constexpr int kPackets = sizeof(RowSummary) / kPacketBytes;
  static_assert(kPackets <= kChoiceThreads);
  __shared__ RowSummary of_rank[kMaxRanks];
  const bool has_packet = threadIdx.x < kPackets;
  const auto packet_of = [&](int rank) -> uint4& { return reinterpret_cast<uint4*>(of_rank + rank)[threadIdx.x]; };
  const int row = blockIdx.x;
  const Line channel(mailbox);
  const RowRequest request = op.requests[row];
  if (request.active) merge(slices + row * kMaxSummarySlices, count, 1, request, of_rank[mailbox.rank]);
  __syncthreads();
  const uint4 sent = channel.send(has_packet ? packet_of(mailbox.rank) : uint4{}, has_packet);
  for (int rank = 0; has_packet && rank < mailbox.ranks; ++rank) {
    packet_of(rank) = rank == mailbox.rank ? sent : channel.receive(rank);
  }
  __syncthreads();
  channel.finish();
  if (request.active) pick_row(op, row, request, of_rank, mailbox.ranks, 1);
}

template <typename Line>
__global__ void __launch_bounds__(kChannelPackets)
    all_gather_kernel(const __grid_constant__ Mailbox mailbox, const uint4* mine, uint4* all, int packets,
                      std::size_t rank_packets) {
  const Line channel(mailbox);
  const int index = blockIdx.x * kChannelPackets + threadIdx.x;
  const bool has_packet = index < packets;
  const uint4 sent = channel.send(has_packet ? mine[index] : uint4{}, has_packet);
  for (int rank = 0; has_packet && rank < mailbox.ranks; ++rank) {
    all[rank * rank_packets + index] = rank == mailbox.rank ? sent : channel.receive(rank);
  }
  __syncthreads();
  channel.finish();
}

}  // namespace

void exchange_add_norm(const Context& context, const Mailbox& mailbox, const AddNorm& op) {
  const auto kernel =
      mailbox.signal == Signal::kFlag ? exchange_add_norm_kernel<FlagChannel> : exchange_add_norm_kernel<MarkerChannel>;
  const Grid grid = block_per_row(op.rows, op.norm.width);
  launch(context, kernel, grid, mailbox, op, context.saturations);
}

void exchange_sample(const Context& context, const Mailbox& mailbox, const Summarize& own, const Pick& op) {
  const auto kernel =
      mailbox.signal == Signal::kFlag ? exchange_pick_kernel<FlagChannel> : exchange_pick_kernel<MarkerChannel>;
  const int slices = summarize_slices(context, own);
  launch(context, kernel, {dim3(op.rows), kChoiceThreads}, mailbox, own.scratch, slices, op);
}

void exchange_all_gather(const Context& context, const Mailbox& mailbox, const void* mine, void* all,
                         std::size_t bytes) {
  constexpr std::size_t kPacketsPerTrip = kChannels * kChannelPackets;
  const auto kernel =
      mailbox.signal == Signal::kFlag ? all_gather_kernel<FlagChannel> : all_gather_kernel<MarkerChannel>;
  const std::size_t total = bytes / kPacketBytes;
  for (std::size_t first = 0; first < total; first += kPacketsPerTrip) {
    const int packets = static_cast<int>(std::min(kPacketsPerTrip, total - first));
    const Grid grid{dim3(ceil_div(packets, kChannelPackets)), std::min(kChannelPackets, round_up(packets, kWarpSize))};
    launch(context, kernel, grid, mailbox, static_cast<const uint4*>(mine) + first, static_cast<uint4*>(all) + first,
           packets, total);
  }
}

}  // namespace tandem::kernels::cuda
