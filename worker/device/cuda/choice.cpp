#include "worker/device/cuda/choice.hpp"

#include <fmt/format.h>

#include <set>

#include "common/error.hpp"
#include "worker/device/cuda/card_usage.hpp"
#include "worker/device/cuda/copy_links.hpp"
#include "worker/device/cuda/mailbox_collective.hpp"
#include "worker/device/cuda/nccl_collective.hpp"
#include "worker/device/cuda/probe.hpp"
#include "worker/device/link_sizes.hpp"
#include "worker/device/route_choice.hpp"

namespace tandem::worker {
namespace {

namespace cuda = kernels::cuda;

constexpr std::chrono::seconds kProbePatience{3};
constexpr std::chrono::seconds kServingPatience{120};

static_assert(cuda::box_bytes(1) == kMailboxBytes);

/// Among a V100's links, only NVLink carries atomic operations.
bool has_nvlink(int device, int peer) {
  int atomics = 0;
  cuda::check(cudaDeviceGetP2PAttribute(&atomics, cudaDevP2PAttrNativeAtomicSupported, device, peer));
  return atomics != 0;
}

std::vector<int> gather_devices(HostGroup& group) {
  int device = 0;
  cuda::check(cudaGetDevice(&device));
  return group.gather(device);
}

/// Every branch depends only on what the ranks have agreed on, so all take the same.
class Chooser {
 public:
  Chooser(kernels::Backend& backend, HostGroup& group, const CollectiveOptions& options)
      : backend_(backend),
        context_(cuda::context_of(backend)),
        group_(group),
        options_(options),
        devices_(gather_devices(group)),
        share_a_card_(std::set(devices_.begin(), devices_.end()).size() < devices_.size()) {}

  Connection choose() {
    options_.route == proto::Route::kAuto ? try_all() : try_forced();
    Connection connection = routes_.empty() ? Connection{} : join_fastest();
    close_routes();
    if (connection.collective == nullptr) {
      throw Error(fmt::format("the GPUs cannot exchange data ({}); {}", findings_, advice()));
    }
    return connection;
  }

 private:
  void try_all() {
    const bool peer_to_peer_works = try_mailbox();
    // Ranks that take turns on one card would only time each other.
    if (peer_to_peer_works && share_a_card_) return;
    try_host();
    if (!share_a_card_ && (routes_.empty() || nccl_competes(options_, group_.ranks()))) try_nccl(peer_to_peer_works);
  }

  void try_forced() {
    if (options_.route == proto::Route::kMailbox) {
      try_mailbox();
    } else if (options_.route == proto::Route::kHost) {
      try_host();
    } else {
      const bool peer_to_peer_works = !share_a_card_ && try_mailbox();
      close_routes();
      try_nccl(peer_to_peer_works);
    }
  }

  Connection join_fastest() {
    const RouteChoice choice = choose_routes(timed_);
    return {.collective = std::make_unique<GpuCollective>(std::move(routes_[choice.rounds]->rounds),
                                                          std::move(routes_[choice.bulk]->bulk)),
            .name = choice.name,
            .probe = findings_,
            .times = choice.times};
  }

  void close_routes() {
    routes_.clear();
    timed_.clear();
    group_.barrier();
    exports_.clear();
  }

  [[nodiscard]] std::string advice() const {
    if (options_.route == proto::Route::kAuto) return "check the driver with nvidia-smi, or run one rank with --tp 1";
    if (options_.route == proto::Route::kHost) return "drop --collective host to use another route";
    return fmt::format("give --collective host to go through host memory, or drop --collective {}{}",
                       name_of(options_.route),
                       options_.route == proto::Route::kNccl ? "; NCCL_DEBUG=WARN shows the cause" : "");
  }

  void require_safe_peer_writes() const {
    const int device = devices_[group_.rank()];
    if (!is_behind_translating_iommu(bus_id_of(device))) return;
    for (const int peer : devices_) {
      if (peer == device || has_nvlink(device, peer)) continue;
      throw Error(fmt::format(
          "not tried, since GPU {} is behind an IOMMU, which can lose writes over PCIe (boot with iommu=pt, or insist "
          "with --collective mailbox)",
          device));
    }
  }

  bool try_mailbox() {
    return attempt("mailbox", [&] {
      if (options_.route != proto::Route::kMailbox) group_.together([&] { require_safe_peer_writes(); });
      probe_mailbox("mailbox", share_device_memory(group_, cuda::box_bytes(group_.ranks()), exports_),
                    [&](std::size_t bytes) { return open_peer_link(group_, bytes, exports_); });
    });
  }

  void try_host() {
    attempt("host", [&] {
      probe_mailbox("host", share_host_memory(group_, cuda::box_bytes(group_.ranks())),
                    [&](std::size_t bytes) { return open_host_link(group_, bytes); });
    });
  }

  void try_nccl(bool peer_to_peer_works) {
    const NcclHints hints{.peer_to_peer_works = peer_to_peer_works, .ranks_share_a_card = share_a_card_};
    attempt("nccl", [&] { probe_and_keep("nccl", open_nccl_collective(context_, group_, options_, hints)); });
  }

  void probe_mailbox(const std::string& name, SharedBuffers boxes, const OpenLink& open_link) {
    auto rounds = std::make_unique<MailboxCollective>(context_, group_, std::move(boxes));
    auto bulk = std::make_unique<BulkExchange>(context_, group_, options_, open_link);
    MailboxCollective& mailbox = *rounds;
    mailbox.set_patience(kProbePatience);
    probe_and_keep(name, std::make_unique<GpuCollective>(std::move(rounds), std::move(bulk)));
    mailbox.set_patience(kServingPatience);
  }

  void probe_and_keep(const std::string& name, std::unique_ptr<GpuCollective> route) {
    const ProbeTimes times = probe(*route, backend_, group_, options_);
    findings_ += fmt::format("{:.0f} us, {:.0f} us for {} rows", times.small_us, times.bulk_us, times.bulk_rows);
    timed_.push_back({name, times});
    routes_.push_back(std::move(route));
  }

  /// Notes what came of `open`, which throws Error on all ranks or on none. Returns whether it worked.
  bool attempt(const std::string& name, const std::function<void()>& open) {
    findings_ += (findings_.empty() ? "" : "; ") + name + ": ";
    try {
      open();
      return true;
    } catch (const Error& error) {
      cudaGetLastError();  // Or the next launch would report it again.
      findings_ += error.what();
      return false;
    }
  }

  kernels::Backend& backend_;
  const cuda::Context& context_;
  HostGroup& group_;
  const CollectiveOptions& options_;
  std::vector<int> devices_;  ///< Of each rank.
  bool share_a_card_;
  Exports exports_;
  std::vector<std::unique_ptr<GpuCollective>> routes_;  ///< Those that work.
  std::vector<TimedRoute> timed_;                       ///< Likewise.
  std::string findings_;
};

}  // namespace

// The probe and the routes that lose take more for a moment, but that is before the weights are loaded.
Connection choose_gpu_collective(kernels::Backend& backend, HostGroup& group, const CollectiveOptions& options) {
  return Chooser(backend, group, options).choose();
}

}  // namespace tandem::worker
