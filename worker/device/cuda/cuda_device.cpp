#include "worker/device/cuda/cuda_device.hpp"

#include <algorithm>

#include "kernels/cuda/runtime.hpp"
#include "worker/device/cuda/card_usage.hpp"
#include "worker/device/cuda/choice.hpp"
#include "worker/device/cuda/cuda_graphs.hpp"
#include "worker/device/cuda/event_idle_meter.hpp"
#include "worker/device/link_sizes.hpp"
#include "worker/device/lone_rank.hpp"
#include "worker/device/metered_collective.hpp"

namespace tandem::worker {
namespace {

namespace cuda = kernels::cuda;

/// Graphs leave this much free, for the kernels that the driver loads on their first use.
constexpr std::size_t kLateLoadBytes = std::size_t{32} << 20U;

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
    if (options.route != proto::Route::kAuto)
      connection.probe = "one rank has no use for --collective " + std::string(name_of(options.route));
    return connection;
  }

  void barrier() override {
    if (group_) group_->barrier();
  }

  void replay(std::uint64_t key, const std::function<void()>& work) override { graphs_.replay(key, work); }
  void forget_recordings() override { graphs_.clear(); }
  [[nodiscard]] GraphUse graph_use() const override { return graphs_.use(); }

  proto::GraphRoom limit_graphs(const proto::Load& load) override {
    backend_->synchronize();
    barrier();  // Ranks that share a card see each other's allocations.
    const std::size_t free = backend_->free_bytes();
    std::size_t spare = free / usage_.sharers();
    if (load.most_bytes > 0) spare = std::min(spare, load.most_bytes - std::min(load.most_bytes, usage_.bytes(free)));
    spare = std::ranges::min(gather(spare));
    const std::size_t round_bytes = graphs_.measure([this] {
      barrier();
      return std::ranges::max(gather(used_bytes()));
    });
    const std::size_t graph_bytes = std::min(load.graph_bytes, spare - std::min(spare, kLateLoadBytes));
    graphs_.limit(graph_bytes, round_bytes);
    return {spare, graph_bytes, round_bytes};
  }

 private:
  std::vector<std::size_t> gather(std::size_t mine) { return group_ ? group_->gather(mine) : std::vector{mine}; }

  std::unique_ptr<HostGroup> group_;  ///< Null for a lone rank.
  std::string bus_id_;
  CardUsage usage_;
  std::unique_ptr<kernels::Backend> backend_;
  const cuda::Context& context_;
  EventIdleMeter idle_meter_{context_.stream};
  Traffic traffic_;
  CudaGraphs graphs_{context_.stream, traffic_};
};

}  // namespace

std::unique_ptr<Device> open_cuda_device(const DeviceOptions& options) { return std::make_unique<CudaDevice>(options); }

}  // namespace tandem::worker
