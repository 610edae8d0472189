#include "worker/device/cuda/choice.hpp"

#include <fmt/format.h>

#include <set>

#include "common/error.hpp"
#include "worker/device/cuda/mailbox_collective.hpp"
#include "worker/device/cuda/nccl_collective.hpp"
#include "worker/device/cuda/probe.hpp"

namespace tandem::worker {
namespace {

namespace cuda = kernels::cuda;

constexpr std::chrono::seconds kProbePatience{3};
constexpr std::chrono::seconds kServingPatience{120};
/// A working peer-to-peer link loses to host memory if it takes this many times as long.
constexpr double kFarSlower = 3;
/// Small buffers, and the driver's rounding of the large ones.
constexpr std::size_t kSlackBytes = std::size_t{8} << 20U;
/// An allowance for NCCL's own code and buffers.
constexpr std::size_t kNcclBytes = std::size_t{256} << 20U;

struct Candidate {
  std::string name;
  std::unique_ptr<Collective> collective;  ///< Null if it failed.
  ProbeTimes times;

  [[nodiscard]] bool works() const { return collective != nullptr; }
  [[nodiscard]] bool far_slower_than(const Candidate& other) const {
    return other.works() &&
           (times.small_us > kFarSlower * other.times.small_us || times.bulk_us > kFarSlower * other.times.bulk_us);
  }
};

bool any_share_a_card(HostGroup& group) {
  int device = 0;
  cuda::check(cudaGetDevice(&device));
  const std::vector<int> devices = group.gather(device);
  return std::set(devices.begin(), devices.end()).size() < devices.size();
}

/// Every branch depends only on what the ranks have agreed on, so all take the same.
class Chooser {
 public:
  Chooser(kernels::Backend& backend, HostGroup& group, const CollectiveOptions& options)
      : backend_(backend),
        context_(cuda::context_of(backend)),
        group_(group),
        options_(options),
        inbox_bytes_(MailboxCollective::inbox_bytes(options, group.ranks())),
        share_a_card_(any_share_a_card(group)) {}

  Connection choose() {
    Candidate choice = options_.kind == "auto" ? best() : forced();
    if (!choice.works()) throw Error(fmt::format("the GPUs cannot exchange data ({}); {}", findings_, advice()));
    return {.collective = std::move(choice.collective), .name = choice.name, .probe = findings_, .times = choice.times};
  }

 private:
  Candidate best() {
    Candidate mailbox = try_mailbox();
    // Ranks that take turns on one card would only time each other.
    if (mailbox.works() && share_a_card_) return mailbox;
    Candidate host = try_host();
    if (mailbox.works() && !mailbox.far_slower_than(host)) return mailbox;
    close_mailbox(std::move(mailbox));
    if (host.works() || share_a_card_) return host;
    return try_nccl(false);
  }

  Candidate forced() {
    if (options_.kind == "mailbox") return try_mailbox();
    if (options_.kind == "host") return try_host();
    if (options_.kind != "nccl") throw Error("--collective must be auto, mailbox, nccl or host");
    if (share_a_card_) return try_nccl(false);
    // NCCL would wait forever on a broken link, where the mailbox gives up.
    Candidate mailbox = try_mailbox();
    const bool peer_to_peer_works = mailbox.works();
    close_mailbox(std::move(mailbox));
    return try_nccl(peer_to_peer_works);
  }

  [[nodiscard]] std::string advice() const {
    if (options_.kind == "auto") return "check the driver with nvidia-smi, or run one rank with --tp 1";
    return fmt::format("drop --collective {} to use another route{}", options_.kind,
                       options_.kind == "nccl" ? ", or set NCCL_DEBUG=WARN to see the cause" : "");
  }

  Candidate try_mailbox() {
    return attempt("mailbox", [&](Candidate& candidate) {
      group_.together([&] { exported_ = cuda::device_memory(inbox_bytes_); });
      probe_inboxes(candidate, open_device_inboxes(group_, exported_));
    });
  }

  /// Frees this rank's inbox once no other has it open.
  void close_mailbox(Candidate mailbox) {
    mailbox.collective.reset();
    group_.barrier();
    exported_.reset();
  }

  Candidate try_host() {
    return attempt("host",
                   [&](Candidate& candidate) { probe_inboxes(candidate, open_host_inboxes(group_, inbox_bytes_)); });
  }

  Candidate try_nccl(bool peer_to_peer_works) {
    return attempt("nccl", [&](Candidate& candidate) {
      const NcclHints hints{.peer_to_peer_works = peer_to_peer_works, .ranks_share_a_card = share_a_card_};
      auto collective = open_nccl_collective(context_, group_, options_, hints);
      candidate.times = probe(*collective, backend_, group_, options_);
      candidate.collective = std::move(collective);
    });
  }

  void probe_inboxes(Candidate& candidate, Inboxes inboxes) {
    auto collective = std::make_unique<MailboxCollective>(context_, group_, std::move(inboxes), options_);
    collective->set_patience(kProbePatience);
    candidate.times = probe(*collective, backend_, group_, options_);
    collective->set_patience(kServingPatience);
    candidate.collective = std::move(collective);
  }

  /// Notes what came of `fill`, which throws Error on all ranks or on none.
  Candidate attempt(const std::string& name, const std::function<void(Candidate&)>& fill) {
    Candidate candidate{.name = name, .collective = nullptr, .times = {}};
    findings_ += (findings_.empty() ? "" : "; ") + name + ": ";
    try {
      fill(candidate);
      const ProbeTimes& times = candidate.times;
      findings_ += fmt::format("{:.0f} us, {:.0f} us for {} rows", times.small_us, times.bulk_us, times.bulk_rows);
    } catch (const Error& error) {
      cudaGetLastError();  // Or the next launch would report it again.
      findings_ += error.what();
    }
    return candidate;
  }

  kernels::Backend& backend_;
  const cuda::Context& context_;
  HostGroup& group_;
  const CollectiveOptions& options_;
  std::size_t inbox_bytes_;
  bool share_a_card_;
  std::shared_ptr<std::byte[]> exported_;
  std::string findings_;
};

}  // namespace

std::size_t gpu_collective_bytes(const CollectiveOptions& options, int ranks) {
  // NCCL's buffer of updates is no larger than the inbox, which is freed first.
  const std::size_t buffer = options.kind == "host" ? 0 : MailboxCollective::inbox_bytes(options, ranks);
  return buffer + probe_bytes(options.width) + kSlackBytes + (options.kind == "nccl" ? kNcclBytes : 0);
}

Connection choose_gpu_collective(kernels::Backend& backend, HostGroup& group, const CollectiveOptions& options) {
  return Chooser(backend, group, options).choose();
}

}  // namespace tandem::worker
