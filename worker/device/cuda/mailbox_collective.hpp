// Exchanges by kernels that write straight into the peers' inboxes, wherever those lie.
//
// An inbox is a packet mailbox, then a bulk area, [half][other rank][rows], for updates with more rows than the mailbox
// has channels. The halves are used in turn, so one barrier for each exchange is enough.
#pragma once

#include <chrono>

#include "kernels/cuda/exchange.hpp"
#include "worker/device/cuda/inboxes.hpp"
#include "worker/device/device.hpp"

namespace tandem::worker {

class MailboxCollective final : public Collective {
 public:
  static std::size_t inbox_bytes(const CollectiveOptions& options, int ranks);

  /// All ranks construct theirs together, with inboxes of inbox_bytes().
  MailboxCollective(const kernels::cuda::Context& context, HostGroup& group, Inboxes inboxes,
                    const CollectiveOptions& options);
  ~MailboxCollective() override;

  /// How long a kernel waits for a peer. Graphs keep the value that they were recorded with.
  void set_patience(std::chrono::nanoseconds patience);

  void add_norm(const kernels::AddNorm& op) override;
  void all_gather(const void* mine, void* all, std::size_t bytes) override;
  void check() override;
  double waited_seconds() override;

 private:
  void prepare();
  void add_norm_in_bulk(const kernels::AddNorm& op);
  /// Queues a barrier among the ranks of `mailbox`.
  void meet(const kernels::cuda::Mailbox& mailbox);
  [[nodiscard]] Half* bulk_rows(int owner, int sender) const;

  const kernels::cuda::Context& context_;
  Inboxes inboxes_;
  std::size_t bulk_values_;  ///< From one sender, in one half.
  int bulk_half_ = 0;
  kernels::Memory turns_{nullptr, nullptr};
  kernels::Memory barrier_packets_{nullptr, nullptr};  ///< The one to send, then one from each rank.
  kernels::Memory timed_out_{nullptr, nullptr};
  kernels::Memory waited_ns_{nullptr, nullptr};
  kernels::Memory waited_ns_copy_{nullptr, nullptr};  ///< Pinned.
  std::chrono::steady_clock::time_point next_copy_;
  kernels::cuda::Mailbox mailbox_;
};

}  // namespace tandem::worker
