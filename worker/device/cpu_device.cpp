#include "worker/device/cpu_device.hpp"

#include <algorithm>
#include <cstring>
#include <optional>

#include "common/error.hpp"
#include "common/limits.hpp"
#include "common/os/cores.hpp"
#include "common/os/memory.hpp"
#include "worker/device/host_group.hpp"
#include "worker/device/link_sizes.hpp"
#include "worker/device/lone_rank.hpp"
#include "worker/device/lost_write.hpp"
#include "worker/device/metered_collective.hpp"

namespace tandem::worker {
namespace {

/// Exchanges FP32 rows, and hands the ranks' pieces to the backend as the planes of one update.
class SharedMemoryCollective final : public Collective {
 public:
  SharedMemoryCollective(kernels::Backend& backend, HostGroup& group) : backend_(backend), group_(group) {}

  void add_norm(const kernels::AddNorm& op) override {
    const int piece_rows = kPieceFloats / op.norm.width;
    for (int first = 0; first < op.rows; first += piece_rows) {
      add_piece(op.slice(first, std::min(piece_rows, op.rows - first)));
    }
  }

  void all_gather(const void* mine, void* all, std::size_t bytes) override { group_.all_gather(mine, all, bytes); }
  void check() override {}
  double waited_seconds() override { return group_.waited_seconds(); }

 private:
  static constexpr int kPieceFloats = HostGroup::kPieceBytes / sizeof(float);

  void add_piece(kernels::AddNorm op) {
    const int width = op.norm.width;
    auto* own = reinterpret_cast<float*>(group_.outbox());
    for (int row = 0; row < op.rows; ++row) {
      for (int column = 0; column < width; ++column) own[row * width + column] = op.update.at(row, column);
    }
    op.update = {.data = reinterpret_cast<const float*>(group_.exchange()),
                 .stride = width,
                 .planes = group_.ranks(),
                 .plane_stride = kPieceFloats};
    if (op.rows > kMaxRoundRows && loses_write()) op.update = {.data = own, .stride = width};
    backend_.add_norm(op);
  }

  kernels::Backend& backend_;
  HostGroup& group_;
};

void require_automatic(const CollectiveOptions& options) {
  if (options.route == proto::Route::kAuto) return;
  throw Error("--collective " + std::string(name_of(options.route)) +
              " is for GPUs, but the ranks run on the CPU; drop that flag");
}

class CpuDevice : public Device {
 public:
  CpuDevice(const DeviceOptions& options, std::unique_ptr<kernels::Backend> backend) : backend_(std::move(backend)) {
    if (options.ranks > 1) group_.emplace(options.shared_fd, options.rank, options.ranks);
  }

  [[nodiscard]] kernels::Backend& backend() override { return *backend_; }
  [[nodiscard]] std::string kernels_name() const override { return "cpu"; }
  [[nodiscard]] std::size_t used_bytes() const override { return resident_bytes(); }
  [[nodiscard]] IdleMeter& idle_meter() override { return idle_meter_; }
  [[nodiscard]] Traffic traffic() const override { return traffic_; }
  [[nodiscard]] std::string bus_id() const override { return {}; }

  [[nodiscard]] std::size_t collective_bytes(const CollectiveOptions& options) const override {
    require_automatic(options);
    return group_ ? HostGroup::bytes_per_rank() : 0;
  }

  [[nodiscard]] Connection connect(const CollectiveOptions& options) override {
    require_automatic(options);
    if (!group_) {
      return LoneRank::connect(*backend_,
                               [](void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); });
    }
    Connection connection{std::make_unique<SharedMemoryCollective>(*backend_, *group_), "shared-memory", {}};
    return MeteredCollective::wrap(std::move(connection), group_->ranks(), sizeof(float), traffic_);
  }

  void barrier() override {
    if (group_) group_->barrier();
  }

  void replay(std::uint64_t /*key*/, const std::function<void()>& work) override { work(); }
  void forget_recordings() override {}

 private:
  std::unique_ptr<kernels::Backend> backend_;
  std::optional<HostGroup> group_;
  IdleMeter idle_meter_;
  Traffic traffic_;
};

/// Gives a GPU's sizes, so that Worker::measure() runs as it would on a card.
class ImaginedCard final : public CpuDevice {
 public:
  explicit ImaginedCard(const DeviceOptions& options)
      : CpuDevice(options, kernels::make_gpu_stand_in()), ranks_(options.ranks) {}

  [[nodiscard]] std::string kernels_name() const override { return "imagined"; }
  [[nodiscard]] std::size_t collective_bytes(const CollectiveOptions& options) const override {
    return ranks_ > 1 ? gpu_collective_bytes(options, ranks_) : 0;
  }

 private:
  int ranks_;
};

}  // namespace

std::unique_ptr<Device> open_cpu_device(const DeviceOptions& options) {
  if (options.backend == "imagined") return std::make_unique<ImaginedCard>(options);
  return std::make_unique<CpuDevice>(options, kernels::make_cpu_backend(std::max(1, usable_cores() / options.ranks)));
}

}  // namespace tandem::worker
