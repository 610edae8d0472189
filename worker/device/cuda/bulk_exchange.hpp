// Exchanges of more rows than a round has. Each lane has a link and a stream of its own, so the backend's stream only
// hands an update over, and later waits for the result.
//
// Two ranks send each other their whole updates. More ranks each sum a share of the rows (a reduce-scatter), and send
// the normalized share to the others (an all-gather), which on four ranks moves half the bytes.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/cuda/sealed_rows.hpp"
#include "worker/device/cuda/link.hpp"
#include "worker/device/device.hpp"
#include "worker/device/host_group.hpp"

namespace tandem::worker {

class BulkExchange {
 public:
  /// All ranks construct theirs together.
  BulkExchange(const kernels::cuda::Context& context, HostGroup& group, const CollectiveOptions& options,
               const OpenLink& open_link);
  ~BulkExchange();

  /// Whether begin_add_norm() leaves each rank only its share of the residual.
  [[nodiscard]] bool scatters() const { return ranks_ > 2; }

  /// As in Collective.
  void add_norm(const kernels::AddNorm& op);
  void begin_add_norm(const kernels::AddNorm& op, int lane);
  void finish_add_norm(int lane);
  void check() const;

  /// As in Link.
  void abandon();

 private:
  struct Lane {
    std::unique_ptr<Link> link;
    SideStream stream;
    kernels::cuda::Event event;
    std::uint32_t transfers = 0;
    bool is_busy = false;  ///< The backend's stream has yet to wait for it.
  };

  [[nodiscard]] int rows_that_fit(const kernels::AddNorm& op) const;
  /// Seals the update into the lane's outbox, and returns the context for the lane's own kernels.
  kernels::cuda::Context hand_over(const kernels::AddNorm& op, int lane);
  kernels::cuda::Delivery deliver(const Transfer& transfer, Lane& lane);
  void sum_whole(const kernels::AddNorm& op, int lane);
  void sum_shares(const kernels::AddNorm& op, int lane);

  const kernels::cuda::Context& context_;
  int rank_;
  int ranks_;
  std::size_t box_bytes_;
  kernels::Memory damaged_ = kernels::cuda::pinned_memory(sizeof(int));
  std::array<Lane, kLanes> lanes_;
};

}  // namespace tandem::worker
