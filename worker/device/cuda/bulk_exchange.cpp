#include "worker/device/cuda/bulk_exchange.hpp"

#include <algorithm>
#include <utility>

#include "common/link_error.hpp"
#include "worker/device/link_sizes.hpp"

namespace tandem::worker {
namespace {

namespace cuda = kernels::cuda;
using kernels::AddNorm;

static_assert(cuda::sealed_stride(0) == kSealHalves);

std::size_t sealed_bytes(int rows, int width) { return sizeof(Half) * rows * cuda::sealed_stride(width); }

}  // namespace

BulkExchange::BulkExchange(const cuda::Context& context, HostGroup& group, const CollectiveOptions& options,
                           const OpenLink& open_link)
    : context_(context),
      rank_(group.rank()),
      ranks_(group.ranks()),
      box_bytes_(sealed_bytes(rows_in_lane(options), options.width)) {
  for (Lane& lane : lanes_) lane.link = open_link(box_bytes_);
}

BulkExchange::~BulkExchange() { cudaStreamSynchronize(context_.stream); }

void BulkExchange::add_norm(const AddNorm& op) {
  const int most = rows_that_fit(op) / (ranks_ - 1);
  for (int first = 0; first < op.rows; first += most) {
    sum_whole(op.slice(first, std::min(most, op.rows - first)), first / most % kLanes);
  }
  for (int lane = 0; lane < kLanes; ++lane) finish_add_norm(lane);
}

void BulkExchange::begin_add_norm(const AddNorm& op, int lane) {
  const int most = scatters() ? rows_that_fit(op) / ranks_ * ranks_ : rows_that_fit(op);
  for (int first = 0; first < op.rows; first += most) {
    const AddNorm part = op.slice(first, std::min(most, op.rows - first));
    scatters() ? sum_shares(part, lane) : sum_whole(part, lane);
  }
}

void BulkExchange::finish_add_norm(int lane) {
  Lane& own = lanes_[lane];
  if (std::exchange(own.is_busy, false)) follow(context_.stream, own.stream.handle(), own.event);
}

void BulkExchange::check() const {
  if (*reinterpret_cast<volatile int*>(damaged_.get()) != 0)
    throw LinkError("another rank's rows were lost or damaged");
}

void BulkExchange::abandon() {
  for (Lane& lane : lanes_) lane.link->abandon();
}

int BulkExchange::rows_that_fit(const AddNorm& op) const {
  return static_cast<int>(box_bytes_ / sealed_bytes(1, op.norm.width));
}

cuda::Context BulkExchange::hand_over(const AddNorm& op, int lane) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cuda::check(cudaStreamIsCapturing(context_.stream, &capture));
  // A graph would repeat the numbers of its transfers.
  if (capture != cudaStreamCaptureStatusNone) throw Error("a graph cannot exchange more rows than a round has");

  finish_add_norm(lane);
  Lane& own = lanes_[lane];
  cuda::seal_update(context_, op, reinterpret_cast<Half*>(own.link->outbox()), own.transfers + 1);
  follow(own.stream.handle(), context_.stream, own.event);
  own.is_busy = true;
  cuda::Context context = context_;
  context.stream = own.stream.handle();
  return context;
}

cuda::Delivery BulkExchange::deliver(const Transfer& transfer, Lane& lane) {
  lane.link->transfer(transfer, lane.stream.handle());
  cuda::Delivery delivery{
      .ranks = ranks_, .number = ++lane.transfers, .damaged = reinterpret_cast<int*>(damaged_.get())};
  for (int sender = 0; sender < ranks_; ++sender) {
    delivery.rows[sender] =
        reinterpret_cast<const Half*>(sender == rank_ ? lane.link->outbox() + transfer.source(rank_, rank_)
                                                      : lane.link->inbox() + transfer.destination(sender, rank_));
  }
  return delivery;
}

void BulkExchange::sum_whole(const AddNorm& op, int lane) {
  const cuda::Context context = hand_over(op, lane);
  cuda::add_norm_delivered(context, op, deliver({.bytes = sealed_bytes(op.rows, op.norm.width)}, lanes_[lane]));
}

void BulkExchange::sum_shares(const AddNorm& op, int lane) {
  const cuda::Context context = hand_over(op, lane);
  Lane& own = lanes_[lane];
  const int share_rows = ceil_div(op.rows, ranks_);
  const std::size_t bytes = sealed_bytes(share_rows, op.norm.width);
  const cuda::Delivery updates = deliver({.bytes = bytes, .receiver_pitch = bytes}, own);

  if (const int first = rank_ * share_rows; first < op.rows) {
    AddNorm share = op.slice(first, std::min(share_rows, op.rows - first));
    share.out = {reinterpret_cast<Half*>(own.link->outbox() + rank_ * bytes), cuda::sealed_stride(op.norm.width)};
    share.checksum = nullptr;  // No two ranks hold the same rows, so the seals alone guard them.
    cuda::add_norm_delivered(context, share, updates, /*seals_output=*/true);
  }
  cuda::join_shares(context, op, deliver({.bytes = bytes, .sender_pitch = bytes}, own), share_rows);
}

}  // namespace tandem::worker
