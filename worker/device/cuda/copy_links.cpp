#include "worker/device/cuda/copy_links.hpp"

#include <cuda.h>
#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <optional>

#include "common/os/shared_library.hpp"
#include "worker/device/lost_write.hpp"

namespace tandem::worker {
namespace {

namespace cuda = kernels::cuda;

/// The runtime has no calls for these.
struct StreamMemoryOps {
  SharedLibrary driver{{"libcuda.so.1"}, "install NVIDIA's driver"};
  decltype(&cuStreamWriteValue32) write = driver.function<decltype(cuStreamWriteValue32)>("cuStreamWriteValue32_v2");
  decltype(&cuStreamWaitValue32) wait = driver.function<decltype(cuStreamWaitValue32)>("cuStreamWaitValue32_v2");

  static void require(CUresult status) {
    if (status == CUDA_SUCCESS) return;
    throw Error(fmt::format("the driver refused to let a stream wait on memory (error {})", static_cast<int>(status)));
  }
};

/// A count for each rank, which its streams raise and the others' streams wait for. The counts may wrap around.
class Counters {
 public:
  explicit Counters(HostGroup& group)
      : rank_(group.rank()), ranks_(group.ranks()), memory_(share_host_memory(group, sizeof(std::uint32_t))) {
    group.together([&] { ops_.emplace(); });
  }

  /// What this rank's count will be once its queued work is done.
  [[nodiscard]] std::uint32_t count() const { return count_; }

  /// By default, the driver puts a fence at system scope between the stream's earlier writes and this one.
  void raise(cudaStream_t stream) {
    StreamMemoryOps::require(ops_->write(stream, address(rank_), ++count_, CU_STREAM_WRITE_VALUE_DEFAULT));
  }

  void await(cudaStream_t stream, int rank, std::uint32_t count) const {
    StreamMemoryOps::require(ops_->wait(stream, address(rank), count, CU_STREAM_WAIT_VALUE_GEQ));
  }

  /// Waits until the other ranks have counted as far as this one.
  void await_peers(cudaStream_t stream) const {
    for (int peer = 0; peer < ranks_; ++peer) {
      if (peer != rank_) await(stream, peer, count_);
    }
  }

  void satisfy_all_waits() {
    for (int rank = 0; rank < ranks_; ++rank) {
      std::atomic_ref(*reinterpret_cast<std::uint32_t*>(memory_.on_host[rank])) = count_;
    }
  }

 private:
  [[nodiscard]] CUdeviceptr address(int rank) const { return reinterpret_cast<CUdeviceptr>(memory_.on_gpu[rank]); }

  int rank_;
  int ranks_;
  SharedBuffers memory_;
  std::optional<StreamMemoryOps> ops_;
  std::uint32_t count_ = 0;
};

void queue_write(std::byte* to, const std::byte* from, std::size_t bytes, cudaStream_t stream) {
  if (!loses_write()) cuda::check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
}

// In both links, rank r serves rank r + 1 first, then r + 2, so that no two ranks send to the same one at a time. And
// a wait is only ever for what the peers queue earlier, so nothing deadlocks if streams share a hardware queue.

class PeerLink final : public Link {
 public:
  PeerLink(HostGroup& group, std::size_t bytes, Exports& exports)
      : rank_(group.rank()),
        ranks_(group.ranks()),
        inboxes_(share_device_memory(group, bytes, exports)),
        steps_(group) {
    group.together([&] { outbox_ = cuda::device_memory(bytes); });
  }

  [[nodiscard]] std::byte* outbox() const override { return outbox_.get(); }
  [[nodiscard]] std::byte* inbox() const override { return inboxes_.on_gpu[rank_]; }

  void transfer(const Transfer& transfer, cudaStream_t stream) override {
    meet(stream);  // All ranks are done with their inboxes.
    for (int step = 1; step < ranks_; ++step) {
      const int peer = (rank_ + step) % ranks_;
      queue_write(inboxes_.on_gpu[peer] + transfer.destination(rank_, peer), outbox() + transfer.source(rank_, peer),
                  transfer.bytes, stream);
    }
    meet(stream);
  }

  void abandon() override { steps_.satisfy_all_waits(); }

 private:
  void meet(cudaStream_t stream) {
    steps_.raise(stream);
    steps_.await_peers(stream);
  }

  int rank_;
  int ranks_;
  SharedBuffers inboxes_;
  Counters steps_;
  kernels::Memory outbox_{nullptr, nullptr};
};

/// Each outbox has a mirror in host memory. Parts travel in pieces, so that one goes up while the last comes down.
class HostLink final : public Link {
 public:
  HostLink(HostGroup& group, std::size_t bytes)
      : rank_(group.rank()),
        ranks_(group.ranks()),
        mirrors_(share_host_memory(group, bytes)),
        pieces_sent_(group),
        transfers_received_(group) {
    group.together([&] {
      outbox_ = cuda::device_memory(bytes);
      inbox_ = cuda::device_memory(bytes);
    });
  }

  [[nodiscard]] std::byte* outbox() const override { return outbox_.get(); }
  [[nodiscard]] std::byte* inbox() const override { return inbox_.get(); }

  void transfer(const Transfer& transfer, cudaStream_t stream) override {
    const std::uint32_t sent_before = pieces_sent_.count();
    follow(sending_.handle(), stream, event_);
    send(transfer, sending_.handle());
    receive(transfer, sent_before, stream);
    follow(stream, sending_.handle(), event_);
  }

  void abandon() override {
    pieces_sent_.satisfy_all_waits();
    transfers_received_.satisfy_all_waits();
  }

 private:
  /// A third of a millisecond on PCIe 3 x16, against some microseconds for a copy's start and its count.
  static constexpr std::size_t kPieceBytes = std::size_t{4} << 20U;

  /// If all peers get the same part, it is sent once.
  [[nodiscard]] int parts_of(const Transfer& transfer) const { return transfer.receiver_pitch == 0 ? 1 : ranks_ - 1; }

  void send(const Transfer& transfer, cudaStream_t stream) {
    transfers_received_.await_peers(stream);  // Nobody still reads this rank's mirror.
    for (std::size_t done = 0; done < transfer.bytes; done += kPieceBytes) {
      for (int step = 1; step <= parts_of(transfer); ++step) {
        const std::size_t offset = transfer.source(rank_, (rank_ + step) % ranks_) + done;
        queue_write(mirrors_.on_host[rank_] + offset, outbox() + offset, std::min(kPieceBytes, transfer.bytes - done),
                    stream);
        pieces_sent_.raise(stream);
      }
    }
  }

  void receive(const Transfer& transfer, std::uint32_t pieces, cudaStream_t stream) {
    for (std::size_t done = 0; done < transfer.bytes; done += kPieceBytes) {
      for (int step = 1; step < ranks_; ++step) {
        const int peer = (rank_ + ranks_ - step) % ranks_;
        if (step <= parts_of(transfer)) ++pieces;
        pieces_sent_.await(stream, peer, pieces);
        cuda::check(cudaMemcpyAsync(inbox() + transfer.destination(peer, rank_) + done,
                                    mirrors_.on_host[peer] + transfer.source(peer, rank_) + done,
                                    std::min(kPieceBytes, transfer.bytes - done), cudaMemcpyHostToDevice, stream));
      }
    }
    transfers_received_.raise(stream);
  }

  int rank_;
  int ranks_;
  SharedBuffers mirrors_;
  Counters pieces_sent_;
  Counters transfers_received_;
  kernels::Memory outbox_{nullptr, nullptr};
  kernels::Memory inbox_{nullptr, nullptr};
  SideStream sending_;
  cuda::Event event_;
};

}  // namespace

std::unique_ptr<Link> open_peer_link(HostGroup& group, std::size_t bytes, Exports& exports) {
  return std::make_unique<PeerLink>(group, bytes, exports);
}

std::unique_ptr<Link> open_host_link(HostGroup& group, std::size_t bytes) {
  return std::make_unique<HostLink>(group, bytes);
}

}  // namespace tandem::worker
