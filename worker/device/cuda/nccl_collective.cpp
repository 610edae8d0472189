#include "worker/device/cuda/nccl_collective.hpp"

#include <fmt/format.h>
#include <nccl.h>

#include <cstdlib>
#include <optional>

#include "common/os/shared_library.hpp"
#include "kernels/cuda/exchange.hpp"

namespace tandem::worker {
namespace {

namespace cuda = kernels::cuda;

struct Library {
  SharedLibrary file{{"libnccl.so.2"}, "install NCCL for CUDA 12 and put its folder on LD_LIBRARY_PATH"};
  decltype(&ncclGetUniqueId) make_id = file.function<decltype(ncclGetUniqueId)>("ncclGetUniqueId");
  decltype(&ncclCommInitRank) join = file.function<decltype(ncclCommInitRank)>("ncclCommInitRank");
  decltype(&ncclAllGather) all_gather = file.function<decltype(ncclAllGather)>("ncclAllGather");
  decltype(&ncclCommGetAsyncError) state = file.function<decltype(ncclCommGetAsyncError)>("ncclCommGetAsyncError");
  decltype(&ncclGetErrorString) describe = file.function<decltype(ncclGetErrorString)>("ncclGetErrorString");

  void require(ncclResult_t status) const {
    if (status != ncclSuccess) throw Error(fmt::format("NCCL failed: {}", describe(status)));
  }
};

/// Whatever the user has set stays as it is.
void configure(const NcclHints& hints, int rank) {
  const auto set_default = [](const char* name, const std::string& value) { setenv(name, value.c_str(), 0); };
  // All ranks are on this machine, so nothing needs to be reachable from outside it.
  set_default("NCCL_SOCKET_IFNAME", "lo");
  set_default("NCCL_IB_DISABLE", "1");
  set_default("NCCL_RAS_ENABLE", "0");
  // Recording a graph must not wait for the peers, to connect or to register buffers.
  set_default("NCCL_RUNTIME_CONNECT", "0");
  set_default("NCCL_GRAPH_REGISTER", "0");
  if (!hints.peer_to_peer_works) set_default("NCCL_P2P_DISABLE", "1");
  // NCCL refuses two ranks on one card, unless it takes them for two machines.
  if (hints.ranks_share_a_card) setenv("NCCL_HOSTID", fmt::format("tandem-rank-{}", rank).c_str(), 1);
}

/// The communicator lasts until the process ends: destroying it waits for the peers and for every graph that uses it.
class NcclCollective final : public Collective {
 public:
  NcclCollective(const cuda::Context& context, HostGroup& group, const CollectiveOptions& options)
      : context_(context),
        rank_(group.rank()),
        ranks_(group.ranks()),
        max_values_(static_cast<std::size_t>(options.max_rows) * options.width) {
    ncclUniqueId id{};
    group.together([&] {
      nccl_.emplace();
      updates_ = cuda::device_memory(ranks_ * max_values_ * sizeof(Half));
      if (rank_ == 0) nccl_->require(nccl_->make_id(&id));
    });
    id = group.gather(id).front();
    group.together([&] { nccl_->require(nccl_->join(&communicator_, ranks_, id, rank_)); });
  }

  void add_norm(const kernels::AddNorm& op) override {
    const std::size_t values = static_cast<std::size_t>(op.rows) * op.norm.width;
    if (values > max_values_) throw Error(fmt::format("the buffer for NCCL has no room for {} rows", op.rows));
    cuda::RankRows updates{};
    for (int rank = 0; rank < ranks_; ++rank) updates[rank] = reinterpret_cast<Half*>(updates_.get()) + rank * values;
    cuda::send_update(context_, op, {updates[rank_]});
    all_gather(updates[rank_], updates[0], values * sizeof(Half));  // NCCL allows this in place.
    cuda::add_norm_received(context_, op, updates, ranks_);
  }

  void all_gather(const void* mine, void* all, std::size_t bytes) override {
    nccl_->require(nccl_->all_gather(mine, all, bytes, ncclInt8, communicator_, context_.stream));
  }

  void check() override {
    ncclResult_t state = ncclSuccess;
    nccl_->require(nccl_->state(communicator_, &state));
    nccl_->require(state);
  }

 private:
  const cuda::Context& context_;
  int rank_;
  int ranks_;
  std::size_t max_values_;
  std::optional<Library> nccl_;
  kernels::Memory updates_{nullptr, nullptr};  ///< FP16 [rank][rows, width].
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

std::unique_ptr<Collective> open_nccl_collective(const cuda::Context& context, HostGroup& group,
                                                 const CollectiveOptions& options, const NcclHints& hints) {
  configure(hints, group.rank());
  return std::make_unique<NcclCollective>(context, group, options);
}

}  // namespace tandem::worker
