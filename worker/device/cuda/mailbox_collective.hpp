// Exchanges of up to a round's rows, by kernels that write straight into shared boxes (kernels/cuda/exchange.hpp).
#pragma once

#include <chrono>

#include "kernels/cuda/exchange.hpp"
#include "worker/device/cuda/shared_buffers.hpp"
#include "worker/device/device.hpp"

namespace tandem::worker {

class MailboxCollective final : public Collective {
 public:
  /// All ranks construct theirs together, with boxes of box_bytes().
  MailboxCollective(const kernels::cuda::Context& context, HostGroup& group, SharedBuffers boxes);
  ~MailboxCollective() override;

  /// How long a kernel waits for a peer. Graphs keep the value that they were recorded with.
  void set_patience(std::chrono::nanoseconds patience);

  void add_norm(const kernels::AddNorm& op) override;
  void all_gather(const void* mine, void* all, std::size_t bytes) override;
  void sample(kernels::Backend& backend, const kernels::Summarize& own, const kernels::Pick& pick) override;
  void check() override;
  double waited_seconds() override;

 private:
  void prepare();
  void load_kernels();

  const kernels::cuda::Context& context_;
  SharedBuffers boxes_;
  kernels::Memory turns_{nullptr, nullptr};
  kernels::Memory timed_out_{nullptr, nullptr};
  kernels::Memory waited_ns_{nullptr, nullptr};
  kernels::Memory waited_ns_copy_{nullptr, nullptr};  ///< Pinned.
  std::chrono::steady_clock::time_point next_copy_;
  kernels::cuda::Mailbox mailbox_;
};

}  // namespace tandem::worker
