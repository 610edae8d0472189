#include "worker/device/cuda/mailbox_collective.hpp"

#include <fmt/format.h>

#include <utility>

#include "common/link_error.hpp"

namespace tandem::worker {
namespace {

namespace cuda = kernels::cuda;

/// A copy between two rounds delays the second by microseconds, so the time of waiting is fetched only this often.
constexpr std::chrono::milliseconds kCopyInterval{250};

}  // namespace

MailboxCollective::MailboxCollective(const cuda::Context& context, HostGroup& group, SharedBuffers boxes)
    : context_(context),
      boxes_(std::move(boxes)),
      mailbox_{.signal = boxes_.on_host[0] != nullptr ? cuda::Signal::kFlag : cuda::Signal::kMarker,
               .rank = group.rank(),
               .ranks = group.ranks(),
               .boxes = boxes_.on_gpu} {
  group.together([&] { prepare(); });  // No rank may send before every box is ready.
}

MailboxCollective::~MailboxCollective() { cudaStreamSynchronize(context_.stream); }

void MailboxCollective::prepare() {
  turns_ = cuda::device_memory(sizeof(unsigned) * 2 * cuda::kChannels);
  timed_out_ = cuda::pinned_memory(sizeof(int));
  waited_ns_ = cuda::device_memory(sizeof(*mailbox_.waited_ns));
  waited_ns_copy_ = cuda::pinned_memory(sizeof(*mailbox_.waited_ns));
  mailbox_.waited_ns = reinterpret_cast<unsigned long long*>(waited_ns_.get());
  mailbox_.turns = reinterpret_cast<unsigned*>(turns_.get());
  mailbox_.may_send = mailbox_.turns + cuda::kChannels;
  mailbox_.timed_out = reinterpret_cast<int*>(timed_out_.get());
  if (mailbox_.signal == cuda::Signal::kMarker) {
    cuda::check(cudaMemsetAsync(mailbox_.boxes[mailbox_.rank], cuda::kMarkerByte, cuda::box_bytes(mailbox_.ranks),
                                context_.stream));
  }
  load_kernels();
}

/// The first launch loads the kernels, which may take longer than a peer would wait. So this makes one without peers.
void MailboxCollective::load_kernels() {
  const kernels::Memory packets = cuda::device_memory(std::size_t{2} * cuda::kPacketBytes);
  cuda::Mailbox alone = mailbox_;
  alone.rank = 0;
  alone.ranks = 1;
  alone.boxes[0] = mailbox_.boxes[mailbox_.rank];
  cuda::exchange_all_gather(context_, alone, packets.get(), packets.get() + cuda::kPacketBytes, cuda::kPacketBytes);
  cuda::check(cudaStreamSynchronize(context_.stream));
}

void MailboxCollective::set_patience(std::chrono::nanoseconds patience) { mailbox_.patience_ns = patience.count(); }

void MailboxCollective::add_norm(const kernels::AddNorm& op) { cuda::exchange_add_norm(context_, mailbox_, op); }

void MailboxCollective::all_gather(const void* mine, void* all, std::size_t bytes) {
  cuda::exchange_all_gather(context_, mailbox_, mine, all, bytes);
}

void MailboxCollective::sample(kernels::Backend& /*backend*/, const kernels::Summarize& own,
                               const kernels::Pick& pick) {
  cuda::exchange_sample(context_, mailbox_, own, pick);
}

void MailboxCollective::check() {
  if (*static_cast<volatile int*>(mailbox_.timed_out) == 0) return;
  throw LinkError(fmt::format("another rank's data did not arrive within {:g} s",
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

}  // namespace tandem::worker
