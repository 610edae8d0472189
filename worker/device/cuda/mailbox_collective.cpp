#include "worker/device/cuda/mailbox_collective.hpp"

#include <fmt/format.h>

#include <utility>

#include "common/error.hpp"

namespace tandem::worker {
namespace {

namespace cuda = kernels::cuda;

/// A copy between two rounds delays the second by microseconds, so the time of waiting is fetched only this often.
constexpr std::chrono::milliseconds kCopyInterval{250};

std::size_t bulk_values(const CollectiveOptions& options) {
  return static_cast<std::size_t>(options.max_rows) * options.width;
}

bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cuda::check(cudaStreamIsCapturing(stream, &status));
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace

std::size_t MailboxCollective::inbox_bytes(const CollectiveOptions& options, int ranks) {
  return cuda::inbox_bytes(ranks) + bulk_values(options) * sizeof(Half) * 2 * (ranks - 1);
}

MailboxCollective::MailboxCollective(const cuda::Context& context, HostGroup& group, Inboxes inboxes,
                                     const CollectiveOptions& options)
    : context_(context),
      inboxes_(std::move(inboxes)),
      bulk_values_(bulk_values(options)),
      mailbox_{.rank = group.rank(), .ranks = group.ranks(), .inboxes = inboxes_.addresses} {
  group.together([&] { prepare(); });  // No rank may send before every inbox holds markers.
}

MailboxCollective::~MailboxCollective() { cudaStreamSynchronize(context_.stream); }

void MailboxCollective::prepare() {
  turns_ = cuda::device_memory(cuda::kChannels * sizeof(unsigned));
  barrier_packets_ = cuda::device_memory(std::size_t{1 + kMaxRanks} * cuda::kPacketBytes);
  timed_out_ = cuda::pinned_memory(sizeof(int));
  waited_ns_ = cuda::device_memory(sizeof(*mailbox_.waited_ns));
  waited_ns_copy_ = cuda::pinned_memory(sizeof(*mailbox_.waited_ns));
  mailbox_.waited_ns = reinterpret_cast<unsigned long long*>(waited_ns_.get());
  mailbox_.turns = reinterpret_cast<unsigned*>(turns_.get());
  mailbox_.timed_out = reinterpret_cast<int*>(timed_out_.get());

  // A copy, unlike a memset, is sure to work on either kind of inbox.
  const std::vector markers(cuda::inbox_bytes(mailbox_.ranks), std::byte{cuda::kMarkerByte});
  cuda::check(cudaMemcpyAsync(mailbox_.inboxes[mailbox_.rank], markers.data(), markers.size(), cudaMemcpyDefault,
                              context_.stream));

  // The first launch loads the kernels, which may take longer than a peer would wait. So make it one without peers.
  cuda::Mailbox alone = mailbox_;
  alone.rank = 0;
  alone.ranks = 1;
  meet(alone);
  cuda::check(cudaStreamSynchronize(context_.stream));
}

void MailboxCollective::set_patience(std::chrono::nanoseconds patience) { mailbox_.patience_ns = patience.count(); }

void MailboxCollective::add_norm(const kernels::AddNorm& op) {
  if (op.rows <= cuda::kChannels) {
    cuda::exchange_add_norm(context_, mailbox_, op);
    return;
  }
  // A graph keeps the half that it was recorded with, and so must be fenced from the exchanges around it.
  const bool in_graph = is_capturing(context_.stream);
  if (in_graph) meet(mailbox_);
  add_norm_in_bulk(op);
  if (in_graph) meet(mailbox_);
}

void MailboxCollective::add_norm_in_bulk(const kernels::AddNorm& op) {
  if (static_cast<std::size_t>(op.rows) * op.norm.width > bulk_values_) {
    throw Error(fmt::format("the inboxes have no room for {} rows", op.rows));
  }
  cuda::RankRows outgoing{};
  cuda::RankRows incoming{};
  for (int peer = 0; peer < mailbox_.ranks; ++peer) {
    if (peer == mailbox_.rank) continue;
    outgoing[peer] = bulk_rows(peer, mailbox_.rank);
    incoming[peer] = bulk_rows(mailbox_.rank, peer);
  }
  cuda::send_update(context_, op, outgoing);
  meet(mailbox_);
  cuda::add_norm_received(context_, op, incoming, mailbox_.ranks);
  bulk_half_ ^= 1;
}

void MailboxCollective::all_gather(const void* mine, void* all, std::size_t bytes) {
  cuda::exchange_all_gather(context_, mailbox_, mine, all, bytes);
}

void MailboxCollective::check() {
  if (*static_cast<volatile int*>(mailbox_.timed_out) == 0) return;
  throw Error(fmt::format("another rank's data did not arrive within {:g} s",
                          static_cast<double>(mailbox_.patience_ns) / std::nano::den));
}

double MailboxCollective::waited_seconds() {
  if (const auto now = std::chrono::steady_clock::now(); now >= next_copy_) {
    next_copy_ = now + kCopyInterval;
    cuda::check(cudaMemcpyAsync(waited_ns_copy_.get(), mailbox_.waited_ns, sizeof(*mailbox_.waited_ns),
                                cudaMemcpyDeviceToHost, context_.stream));
  }
  return static_cast<double>(*reinterpret_cast<volatile unsigned long long*>(waited_ns_copy_.get())) / std::nano::den;
}

void MailboxCollective::meet(const cuda::Mailbox& mailbox) {
  std::byte* packets = barrier_packets_.get();
  cuda::exchange_all_gather(context_, mailbox, packets, packets + cuda::kPacketBytes, cuda::kPacketBytes);
}

Half* MailboxCollective::bulk_rows(int owner, int sender) const {
  const int place = bulk_half_ * (mailbox_.ranks - 1) + (sender < owner ? sender : sender - 1);
  return reinterpret_cast<Half*>(mailbox_.inboxes[owner] + cuda::inbox_bytes(mailbox_.ranks)) + place * bulk_values_;
}

}  // namespace tandem::worker
