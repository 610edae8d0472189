#include "worker/device/cuda/nccl_collective.hpp"

#include <fmt/format.h>
#include <nccl.h>

#include <cstdlib>
#include <optional>
#include <utility>

#include "common/link_error.hpp"
#include "common/os/shared_library.hpp"

namespace tandem::worker {
namespace {

namespace cuda = kernels::cuda;

struct Library {
  SharedLibrary file{{"libnccl.so.2"}, "install NCCL for CUDA 12 and put its folder on LD_LIBRARY_PATH"};
  decltype(&ncclGetUniqueId) make_id = file.function<decltype(ncclGetUniqueId)>("ncclGetUniqueId");
  decltype(&ncclCommInitRank) join = file.function<decltype(ncclCommInitRank)>("ncclCommInitRank");
  decltype(&ncclAllGather) all_gather = file.function<decltype(ncclAllGather)>("ncclAllGather");
  decltype(&ncclSend) send = file.function<decltype(ncclSend)>("ncclSend");
  decltype(&ncclRecv) receive = file.function<decltype(ncclRecv)>("ncclRecv");
  decltype(&ncclGroupStart) begin_group = file.function<decltype(ncclGroupStart)>("ncclGroupStart");
  decltype(&ncclGroupEnd) end_group = file.function<decltype(ncclGroupEnd)>("ncclGroupEnd");
  decltype(&ncclCommAbort) abort = file.function<decltype(ncclCommAbort)>("ncclCommAbort");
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

/// It lasts until the process ends: destroying it waits for the peers and for every graph that uses it.
class Communicator {
 public:
  explicit Communicator(HostGroup& group) : rank(group.rank()), ranks(group.ranks()) {
    ncclUniqueId id{};
    group.together([&] {
      nccl_.emplace();
      if (rank == 0) nccl_->require(nccl_->make_id(&id));
    });
    id = group.gather(id).front();
    group.together([&] { nccl_->require(nccl_->join(&handle_, ranks, id, rank)); });
  }

  void all_gather(const void* mine, void* all, std::size_t bytes, cudaStream_t stream) {
    nccl_->require(nccl_->all_gather(mine, all, bytes, ncclInt8, handle_, stream));
  }

  void transfer(const Transfer& transfer, const Link& link, cudaStream_t stream) {
    nccl_->require(nccl_->begin_group());
    for (int peer = 0; peer < ranks; ++peer) {
      if (peer == rank) continue;
      const std::byte* from = link.outbox() + transfer.source(rank, peer);
      std::byte* to = link.inbox() + transfer.destination(peer, rank);
      nccl_->require(nccl_->send(from, transfer.bytes, ncclInt8, peer, handle_, stream));
      nccl_->require(nccl_->receive(to, transfer.bytes, ncclInt8, peer, handle_, stream));
    }
    nccl_->require(nccl_->end_group());
  }

  void check() {
    ncclResult_t state = ncclSuccess;
    nccl_->require(nccl_->state(handle_, &state));
    nccl_->require(state);
  }

  void abort() {
    if (handle_ != nullptr) nccl_->abort(std::exchange(handle_, nullptr));
  }

  const int rank;
  const int ranks;

 private:
  std::optional<Library> nccl_;
  ncclComm_t handle_ = nullptr;
};

class NcclRounds final : public Collective {
 public:
  NcclRounds(const cuda::Context& context, HostGroup& group, std::shared_ptr<Communicator> communicator)
      : context_(context), communicator_(std::move(communicator)) {
    group.together([&] {
      updates_ = cuda::device_memory(sizeof(Half) * group.ranks() * kMaxRoundRows *
                                     cuda::sealed_stride(kernels::kMaxNormWidth));
    });
  }

  void add_norm(const kernels::AddNorm& op) override {
    const std::size_t values = std::size_t{1} * op.rows * cuda::sealed_stride(op.norm.width);
    Half* all = reinterpret_cast<Half*>(updates_.get());
    Half* mine = all + communicator_->rank * values;
    // Graphs replay it, so all transfers have one number.
    cuda::Delivery updates{.ranks = communicator_->ranks, .damaged = reinterpret_cast<int*>(damaged_.get())};
    for (int rank = 0; rank < updates.ranks; ++rank) updates.rows[rank] = all + rank * values;
    cuda::seal_update(context_, op, mine, updates.number);
    all_gather(mine, all, values * sizeof(Half));  // NCCL allows this in place.
    cuda::add_norm_delivered(context_, op, updates);
  }

  void all_gather(const void* mine, void* all, std::size_t bytes) override {
    communicator_->all_gather(mine, all, bytes, context_.stream);
  }

  void check() override {
    communicator_->check();
    if (*reinterpret_cast<volatile int*>(damaged_.get()) != 0) throw LinkError("another rank's rows were damaged");
  }

 private:
  const cuda::Context& context_;
  std::shared_ptr<Communicator> communicator_;
  kernels::Memory updates_{nullptr, nullptr};  ///< Each rank's sealed rows.
  kernels::Memory damaged_ = cuda::pinned_memory(sizeof(int));
};

class NcclLink final : public Link {
 public:
  NcclLink(HostGroup& group, std::size_t bytes, std::shared_ptr<Communicator> communicator)
      : communicator_(std::move(communicator)) {
    group.together([&] {
      outbox_ = cuda::device_memory(bytes);
      inbox_ = cuda::device_memory(bytes);
    });
  }

  [[nodiscard]] std::byte* outbox() const override { return outbox_.get(); }
  [[nodiscard]] std::byte* inbox() const override { return inbox_.get(); }
  void transfer(const Transfer& transfer, cudaStream_t stream) override {
    communicator_->transfer(transfer, *this, stream);
  }
  void abandon() override { communicator_->abort(); }

 private:
  std::shared_ptr<Communicator> communicator_;
  kernels::Memory outbox_{nullptr, nullptr};
  kernels::Memory inbox_{nullptr, nullptr};
};

}  // namespace

std::unique_ptr<GpuCollective> open_nccl_collective(const cuda::Context& context, HostGroup& group,
                                                    const CollectiveOptions& options, const NcclHints& hints) {
  configure(hints, group.rank());
  const auto communicator = std::make_shared<Communicator>(group);
  const auto open_link = [&](std::size_t bytes) { return std::make_unique<NcclLink>(group, bytes, communicator); };
  auto rounds = std::make_unique<NcclRounds>(context, group, communicator);
  return std::make_unique<GpuCollective>(std::move(rounds),
                                         std::make_unique<BulkExchange>(context, group, options, open_link));
}

}  // namespace tandem::worker
