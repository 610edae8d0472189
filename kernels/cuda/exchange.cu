#include "kernels/cuda/exchange.hpp"

#include <algorithm>

#include "kernels/cuda/norm.cuh"

namespace tandem::kernels::cuda {
namespace {

constexpr std::uint32_t kMarker = 0x01010101U * kMarkerByte;

// Only volatile accesses are sure to cross to another device, and to see what came from one.
__device__ void store_volatile(uint4* to, const uint4& packet) {
  asm volatile("st.volatile.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(packet.x), "r"(packet.y),
               "r"(packet.z), "r"(packet.w)
               : "memory");
}

__device__ uint4 load_volatile(const uint4* from) {
  uint4 packet;
  asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(packet.x), "=r"(packet.y), "=r"(packet.z), "=r"(packet.w)
               : "l"(from)
               : "memory");
  return packet;
}

__device__ std::uint64_t now_ns() {
  std::uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

/// One exchange on the block's channel, in which a thread handles one packet.
class Channel {
 public:
  __device__ explicit Channel(const Mailbox& mailbox) : mailbox_(mailbox), turn_(mailbox.turns[blockIdx.x]) {}

  /// Returns the packet as the peers will see it.
  __device__ uint4 send(uint4 packet) const {
    packet = {min(packet.x, kMarker - 1), min(packet.y, kMarker - 1), min(packet.z, kMarker - 1),
              min(packet.w, kMarker - 1)};
    for (int peer = 0; peer < mailbox_.ranks; ++peer) {
      if (peer != mailbox_.rank) store_volatile(place(peer, mailbox_.rank), packet);
    }
    return packet;
  }

  __device__ uint4 receive(int sender) const {
    constexpr unsigned kPollsPerLookAtClock = 1024;
    uint4* from = place(mailbox_.rank, sender);
    const bool keeps_time = blockIdx.x == 0 && threadIdx.x == 0;
    const std::uint64_t start = keeps_time ? now_ns() : 0;
    std::uint64_t deadline = 0;
    for (unsigned polls = 1;; ++polls) {
      const uint4 packet = load_volatile(from);
      if (max(max(packet.x, packet.y), max(packet.z, packet.w)) != kMarker) {
        store_volatile(from, {kMarker, kMarker, kMarker, kMarker});
        if (keeps_time) atomicAdd(mailbox_.waited_ns, now_ns() - start);
        return packet;
      }
      if (polls % kPollsPerLookAtClock == 0 && gives_up(deadline)) return {};
    }
  }

  /// The whole block must have passed a barrier since the constructor.
  __device__ void finish() const {
    if (threadIdx.x == 0) mailbox_.turns[blockIdx.x] = turn_ ^ 1U;
  }

 private:
  __device__ uint4* place(int owner, int sender) const {
    const unsigned channel = (turn_ * mailbox_.ranks + sender) * kChannels + blockIdx.x;
    return reinterpret_cast<uint4*>(mailbox_.inboxes[owner]) + channel * kChannelPackets + threadIdx.x;
  }

  __device__ bool gives_up(std::uint64_t& deadline) const {
    volatile int* timed_out = mailbox_.timed_out;
    if (deadline == 0) deadline = now_ns() + mailbox_.patience_ns;
    if (now_ns() > deadline) *timed_out = 1;
    return *timed_out != 0;
  }

  const Mailbox& mailbox_;
  unsigned turn_;
};

__device__ uint4 own_update(const AddNorm& op, unsigned long long* saturations) {
  return narrow(Columns::load(op.update, blockIdx.x, thread_column()), saturations);
}

__device__ uint4* thread_packet(Half* rows, const AddNorm& op) {
  return reinterpret_cast<uint4*>(rows + std::size_t{blockIdx.x} * op.norm.width + thread_column());
}

__global__ void __launch_bounds__(kMaxRowThreads)
    exchange_add_norm_kernel(const __grid_constant__ Mailbox mailbox, AddNorm op, unsigned long long* saturations) {
  const Channel channel(mailbox);
  add_and_normalize_row(op, blockIdx.x, saturations, [&] {
    const uint4 mine = channel.send(own_update(op, saturations));
    Columns sum{};
    for (int rank = 0; rank < mailbox.ranks; ++rank) sum += widen(rank == mailbox.rank ? mine : channel.receive(rank));
    return sum;
  });
  channel.finish();
}

__global__ void __launch_bounds__(kChannelPackets)
    all_gather_kernel(const __grid_constant__ Mailbox mailbox, const uint4* mine, uint4* all, int packets,
                      std::size_t rank_packets) {
  const Channel channel(mailbox);
  if (const int index = blockIdx.x * kChannelPackets + threadIdx.x; index < packets) {
    const uint4 sent = channel.send(mine[index]);
    for (int rank = 0; rank < mailbox.ranks; ++rank) {
      all[rank * rank_packets + index] = rank == mailbox.rank ? sent : channel.receive(rank);
    }
  }
  __syncthreads();
  channel.finish();
}

__global__ void __launch_bounds__(kMaxRowThreads)
    send_update_kernel(AddNorm op, RankRows destinations, unsigned long long* saturations) {
  if (thread_column() >= op.norm.width) return;
  const uint4 packet = own_update(op, saturations);
#pragma unroll
  for (int rank = 0; rank < kMaxRanks; ++rank) {
    if (destinations[rank] != nullptr) store_volatile(thread_packet(destinations[rank], op), packet);
  }
}

__global__ void __launch_bounds__(kMaxRowThreads)
    add_norm_received_kernel(AddNorm op, const __grid_constant__ RankRows updates, int ranks,
                             unsigned long long* saturations) {
  add_and_normalize_row(op, blockIdx.x, saturations, [&] {
    Columns sum{};
    for (int rank = 0; rank < ranks; ++rank) {
      sum +=
          widen(updates[rank] == nullptr ? own_update(op, nullptr) : load_volatile(thread_packet(updates[rank], op)));
    }
    return sum;
  });
}

}  // namespace

void exchange_add_norm(const Context& context, const Mailbox& mailbox, const AddNorm& op) {
  launch(context, exchange_add_norm_kernel, block_per_row(op.rows, op.norm.width), mailbox, op, context.saturations);
}

void exchange_all_gather(const Context& context, const Mailbox& mailbox, const void* mine, void* all,
                         std::size_t bytes) {
  constexpr std::size_t kPacketsPerTrip = kChannels * kChannelPackets;
  const std::size_t total = bytes / kPacketBytes;
  for (std::size_t first = 0; first < total; first += kPacketsPerTrip) {
    const int packets = static_cast<int>(std::min(kPacketsPerTrip, total - first));
    const Grid grid{dim3(ceil_div(packets, kChannelPackets)), std::min(kChannelPackets, round_up(packets, kWarpSize))};
    launch(context, all_gather_kernel, grid, mailbox, static_cast<const uint4*>(mine) + first,
           static_cast<uint4*>(all) + first, packets, total);
  }
}

void send_update(const Context& context, const AddNorm& op, const RankRows& destinations) {
  launch(context, send_update_kernel, block_per_row(op.rows, op.norm.width), op, destinations, context.saturations);
}

void add_norm_received(const Context& context, const AddNorm& op, const RankRows& updates, int ranks) {
  launch(context, add_norm_received_kernel, block_per_row(op.rows, op.norm.width), op, updates, ranks,
         context.saturations);
}

}  // namespace tandem::kernels::cuda
