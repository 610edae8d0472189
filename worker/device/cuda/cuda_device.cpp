#include "worker/device/cuda/cuda_device.hpp"

#include <unordered_map>

#include "kernels/cuda/runtime.hpp"
#include "worker/device/cuda/card_usage.hpp"
#include "worker/device/cuda/choice.hpp"
#include "worker/device/cuda/event_idle_meter.hpp"
#include "worker/device/lone_rank.hpp"
#include "worker/device/metered_collective.hpp"

namespace tandem::worker {
namespace {

namespace cuda = kernels::cuda;

using Graph = std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)>;
using RunnableGraph = std::unique_ptr<CUgraphExec_st, decltype(&cudaGraphExecDestroy)>;

/// Records what `work` queues on `stream`, without running it.
RunnableGraph record(cudaStream_t stream, const std::function<void()>& work) {
  // In the global mode, calls from NCCL's own threads would void the capture.
  cuda::check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream, &captured);
  const Graph graph(captured, cudaGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  cuda::check(status);

  cudaGraphExec_t runnable = nullptr;
  cuda::check(cudaGraphInstantiate(&runnable, graph.get(), 0));
  return {runnable, cudaGraphExecDestroy};
}

struct Recording {
  RunnableGraph graph;
  std::uint64_t sent_bytes = 0;  ///< To the other ranks, by each launch.
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(const DeviceOptions& options)
      : group_(options.ranks > 1 ? std::make_unique<HostGroup>(options.shared_fd, options.rank, options.ranks)
                                 : nullptr),
        bus_id_(bus_id_of(options.device)),
        usage_(options.device, group_.get()),
        backend_(cuda::make_backend(options.device, options.kernels == "volta")),
        context_(cuda::context_of(*backend_)) {}

  [[nodiscard]] kernels::Backend& backend() override { return *backend_; }
  [[nodiscard]] std::string kernels_name() const override {
    return context_.primitive == cuda::Primitive::kVolta ? "volta" : "native";
  }
  [[nodiscard]] std::size_t used_bytes() const override { return usage_.bytes(backend_->free_bytes()); }
  [[nodiscard]] IdleMeter& idle_meter() override { return idle_meter_; }
  [[nodiscard]] Traffic traffic() const override { return traffic_; }
  [[nodiscard]] std::string bus_id() const override { return bus_id_; }

  [[nodiscard]] std::size_t collective_bytes(const CollectiveOptions& options) const override {
    return group_ ? gpu_collective_bytes(options, group_->ranks()) : 0;
  }

  [[nodiscard]] Connection connect(const CollectiveOptions& options) override {
    if (group_) {
      return MeteredCollective::wrap(choose_gpu_collective(*backend_, *group_, options), group_->ranks(), sizeof(Half),
                                     traffic_);
    }
    Connection connection = LoneRank::connect(*backend_, [this](void* to, const void* from, std::size_t bytes) {
      cuda::check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, context_.stream));
    });
    if (options.kind != "auto") connection.probe = "one rank has no use for --collective " + options.kind;
    return connection;
  }

  void replay(std::uint64_t key, const std::function<void()>& work) override {
    const std::uint64_t sent_before = traffic_.sent_bytes;
    auto found = graphs_.find(key);
    if (found == graphs_.end()) {
      RunnableGraph graph = record(context_.stream, work);
      found = graphs_.emplace(key, Recording{std::move(graph), traffic_.sent_bytes - sent_before}).first;
    }
    cuda::check(cudaGraphLaunch(found->second.graph.get(), context_.stream));
    traffic_.sent_bytes = sent_before + found->second.sent_bytes;
  }

  void forget_recordings() override {
    cuda::check(cudaStreamSynchronize(context_.stream));
    graphs_.clear();
  }

 private:
  std::unique_ptr<HostGroup> group_;  ///< Null for a lone rank.
  std::string bus_id_;
  CardUsage usage_;
  std::unique_ptr<kernels::Backend> backend_;
  const cuda::Context& context_;
  EventIdleMeter idle_meter_{context_.stream};
  std::unordered_map<std::uint64_t, Recording> graphs_;
  Traffic traffic_;
};

}  // namespace

std::unique_ptr<Device> open_cuda_device(const DeviceOptions& options) { return std::make_unique<CudaDevice>(options); }

}  // namespace tandem::worker
