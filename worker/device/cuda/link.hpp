// Moves bytes between the ranks' GPUs, beside the kernels that compute.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "kernels/cuda/runtime.hpp"

namespace tandem::worker {

/// A stream whose kernels go ahead of the backend's, and which waits for no other unless it is told to.
class SideStream {
 public:
  SideStream() {
    int least = 0;
    int greatest = 0;
    kernels::cuda::check(cudaDeviceGetStreamPriorityRange(&least, &greatest));
    kernels::cuda::check(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, greatest));
  }
  SideStream(const SideStream&) = delete;
  SideStream& operator=(const SideStream&) = delete;
  ~SideStream() { cudaStreamDestroy(stream_); }

  [[nodiscard]] cudaStream_t handle() const { return stream_; }

 private:
  cudaStream_t stream_ = nullptr;
};

/// Makes what `stream` queues next wait for all that `leader` has queued so far.
inline void follow(cudaStream_t stream, cudaStream_t leader, kernels::cuda::Event& event) {
  event.record(leader);
  kernels::cuda::check(cudaStreamWaitEvent(stream, event.handle()));
}

/// Every rank sends a part of its outbox to each other rank.
struct Transfer {
  std::size_t bytes = 0;  ///< Of a part.
  std::size_t sender_pitch = 0;
  std::size_t receiver_pitch = 0;

  /// Where the part lies in the sender's outbox.
  [[nodiscard]] std::size_t source(int sender, int receiver) const {
    return sender * sender_pitch + receiver * receiver_pitch;
  }

  /// Where it lands in the receiver's inbox, which holds the other ranks' parts in rank order.
  [[nodiscard]] std::size_t destination(int sender, int receiver) const {
    return (sender < receiver ? sender : sender - 1) * bytes;
  }
};

/// All ranks construct theirs together, and make the same transfers in the same order.
class Link {
 public:
  virtual ~Link() = default;

  /// Both lie in this rank's device memory.
  [[nodiscard]] virtual std::byte* outbox() const = 0;
  [[nodiscard]] virtual std::byte* inbox() const = 0;

  /// Queues it on `stream`, always the same one. What follows there finds the inbox filled, and may write the outbox.
  virtual void transfer(const Transfer& transfer, cudaStream_t stream) = 0;
  /// Ends the waits that are under way, and leaves the link useless.
  virtual void abandon() = 0;
};

/// Opens a link whose outbox and inbox each have so many bytes.
using OpenLink = std::function<std::unique_ptr<Link>(std::size_t bytes)>;

}  // namespace tandem::worker
