#include "worker/worker.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "common/error.hpp"
#include "common/formats/open.hpp"
#include "common/model/inventory.hpp"
#include "common/model/quantized_model.hpp"
#include "common/model/synthetic_model.hpp"
#include "common/os/mapped_file.hpp"
#include "common/yarn.hpp"
#include "kernels/cpu/memory.hpp"
#include "proto/encoding.hpp"
#include "worker/cache/fingerprint.hpp"
#include "worker/cache/mover.hpp"
#include "worker/check/self_check.hpp"
#include "worker/memory/low_bit_survey.hpp"
#include "worker/model/shard_loader.hpp"
#include "worker/step/runner.hpp"
#include "worker/step/warm_up.hpp"
#include "worker/vision/tower.hpp"

namespace tandem::worker {
namespace {

constexpr int kMostVisionCells = 1 << 16;  ///< Beyond what the coordinator asks for, and short of any overflow.

Capacity capacity_for(const proto::Measure& settings, int chunk, int slots, int pages) {
  return {settings.kv_type, settings.speculative ? kMaxSequenceRows : 1, chunk, slots, pages};
}

CollectiveOptions collective_for(const proto::Measure& settings, const ShardShape& shape, int chunk) {
  return {settings.route, std::max(chunk, kMaxRoundRows), shape.model.hidden_size};
}

/// For tests: whatever reads a part of a page that was never written then gives NaN.
void poison(kernels::Backend& backend, const PagePool& pool) {
  const std::vector<std::byte> ones(pool.layer_bytes, std::byte{0xFF});
  for (int page = 0; page < pool.pages; ++page) {
    for (int layer = 0; layer < pool.layers; ++layer) backend.upload(pool.at(page, layer), ones.data(), ones.size());
  }
}

}  // namespace

Worker::Worker(Device& device, int rank, int ranks) : device_(device), rank_(rank), ranks_(ranks) {}

Worker::~Worker() = default;

proto::Footprint Worker::measure(const proto::Measure& command) {
  require(runner_ == nullptr, "a model is measured before it is loaded");
  require(command.yarn_factor >= 1 && command.yarn_factor <= kMaxYarnFactor && command.vision_cells >= 0 &&
              command.vision_cells <= kMostVisionCells && command.vocab_size >= 1 && command.kv_type <= KvType::kRk4V4,
          "a model's settings must be in range");
  kernels::Backend& backend = device_.backend();
  settings_ = command;
  std::unique_ptr<ModelFile> file = command.synthetic_layers > 0
                                        ? make_synthetic_model(command.synthetic_layers)
                                        : open_model(command.model_path, command.drafter.layer_path());
  TowerBytes tower;
  leeway_ = {};
  if (command.vision_cells > 0) {
    // It goes past the fingerprinted file, since the tower hashes its own weights.
    vision_file_ = open_vision(command.model_path, *file, command.mmproj_path);
    const TowerShape tower_shape(vision_file_->config(), rank_, ranks_, command.vision_cells);
    tower = Tower::bytes(tower_shape, tower_budget(false));
    leeway_.tower = tower.weights - Tower::bytes(tower_shape, tower_budget(true)).weights;
  }
  file_ = std::make_shared<FingerprintedFile>(quantize_model(std::move(file), command.quantize_bits));
  drafter_ = make_drafter(command.drafter, *file_, backend, rank_, ranks_);
  const ShardShape& shape =
      shape_.emplace(file_->config(), rank_, ranks_, command.vocab_size, drafter_->kv_layers(), command.yarn_factor);
  shape_->drafter_outputs = drafter_->widest_product();
  survey_weights();
  const auto bytes = [&](int chunk, int slots, int pages) {
    return Runner::bytes(shape, backend, *drafter_, capacity_for(command, chunk, slots, pages)) +
           device_.collective_bytes(collective_for(command, shape, chunk));
  };
  // Some buffers have a floor, so the cost of a chunk token is taken where it is highest. The sum is an upper bound.
  constexpr int kLong = 1 << 16;
  const std::size_t base = bytes(0, 0, 0);
  const std::size_t per_page = bytes(0, 0, 1) - base;
  const std::array region_bytes{drafter_->checkpoint_bytes(), shape.recurrent_bytes()};
  const int state_pages =
      count_state_pages(region_bytes, per_page / shape.kv_layers, shape.kv_layers, drafter_->appendix_bytes());
  const Growth growth =
      find_growth(count_types(*file_, 0, command.drafter.is_stored_layer()), device_.kernels_name() == "cpu");
  return {
      .device_name = backend.device_name(),
      .free = backend.free_bytes(),
      .used = device_.used_bytes(),
      .weights = weight_bytes_.matrices + weight_bytes_.vectors + tower.weights,
      .fixed = base + weight_bytes_.scratch + state_pages * per_page + tower.buffers,
      .per_chunk_token = ceil_div<std::size_t>(bytes(2 * kLong, 0, 0) - bytes(kLong, 0, 0), kLong),
      .per_slot = bytes(0, 1, 0) - base,
      .per_page = per_page,
      .state_pages = state_pages,
      .host_free = kernels::cpu::available_bytes(),
      .weight_growth = growth.bytes / ranks_,
      .grown_types = growth.types,
      .files = mapped_paths(),
      .per_4bit_page = per_page * kernels::head_page_bytes(KvType::kRk4V4) / kernels::head_page_bytes(command.kv_type),
      .leeway = leeway_};
}

void Worker::survey_weights() {
  kernels::Backend& backend = device_.backend();
  samples_ = std::make_unique<self_check::MatrixSamples>();
  low_bit_ = std::make_unique<LowBitSurvey>(backend);
  ShardLoader counter(backend, file_, *shape_);
  counter.watch([&](MatrixShare& share) {
    if (has_two_forms(backend, share)) {
      low_bit_->add(share);
      samples_->add(share);  // The self-check is cached, so it covers whatever a later plan chooses.
    }
    share.compact = may_be_compact(share);
    samples_->add(share);
    if (share.only_looked_up && device_.kernels_name() != "cpu")
      leeway_.embedding += backend.weight_bytes(share.outline());
  });
  counter.model();
  if (drafter_->kv_layers() == 0) file_->freeze();  // The pages do not depend on such a drafter.
  drafter_->load(counter);
  weight_bytes_ = counter.bytes();
  leeway_.scratch = weight_bytes_.scratch - std::min(weight_bytes_.scratch, kernels::Backend::kLeanScratchBytes);
  leeway_.matrices = low_bit_->matrices();
}

proto::FormTimes Worker::time_forms() {
  require(low_bit_ != nullptr, "weights are timed after they are measured, and before they are loaded");
  return low_bit_->time();
}

proto::Checked Worker::check(const proto::Check& command) {
  require(samples_ != nullptr, "a model is checked after it is measured, and before it is loaded");
  return self_check::run(device_.backend(), self_check::all_cases(*shape_, settings_.kv_type, *samples_),
                         command.avoided_routes);
}

proto::Ready Worker::load(const proto::Load& command, const std::function<void(double)>& on_progress) {
  require(shape_ && runner_ == nullptr, "a model is loaded once, after it is measured");
  const ShardShape& shape = *shape_;
  require(command.slots >= 1 && command.slots <= kMaxSlots && command.pages >= 1 && command.prefill_chunk >= 1 &&
              command.prefill_chunk < shape.model.max_positions + kPageTokens && command.host_pages >= 0 &&
              command.max_context >= 1 && command.max_context <= shape.model.max_positions,
          "the capacity must be within the limits");
  shape.check_chunk(command.prefill_chunk);
  samples_.reset();
  low_bit_.reset();
  device_.backend().avoid_routes(command.avoided_routes);
  // Connecting first shows a bad link before the long wait for the weights.
  const CollectiveOptions limits = collective_for(settings_, shape, command.prefill_chunk);
  Connection connection = device_.connect(limits);
  Shard shard = load_weights(command.arrangement, on_progress);
  if (vision_file_ != nullptr) load_tower(*connection.collective, limits, command.arrangement.tower_on_host);
  runner_ = std::make_unique<Runner>(device_, std::move(connection.collective), shape, std::move(shard), *drafter_,
                                     capacity_for(settings_, command.prefill_chunk, command.slots, command.pages),
                                     command, tower_.get());
  device_.barrier();  // One rank may load minutes faster than another.
  if (device_.kernels_name() != "cpu") {
    if (tower_ != nullptr) tower_->warm_up();
    warm_up(*runner_, command, settings_.vocab_size);
  }
  if (std::getenv("TANDEM_POISON_PAGES") != nullptr) poison(device_.backend(), runner_->page_pool());
  std::vector<proto::DiskEntry> disk_entries = start_mover(command);
  file_.reset();
  const std::size_t used = device_.used_bytes();
  return {connection.name,
          connection.probe,
          device_.kernels_name(),
          used,
          device_.backend().launch_configurations(),
          std::move(disk_entries),
          device_.limit_graphs(command),
          device_.backend().rival_routes()};
}

Shard Worker::load_weights(const proto::Arrangement& arrangement, const std::function<void(double)>& on_progress) {
  const std::vector<int>& expanded = arrangement.expanded;
  require(std::ranges::adjacent_find(expanded, std::greater_equal()) == expanded.end() &&
              (expanded.empty() || (expanded.front() >= 0 && expanded.back() < std::ssize(leeway_.matrices))),
          "the matrices to expand must exist, and be in order");
  std::size_t bytes = weight_bytes_.matrices - (arrangement.embedding_on_host ? leeway_.embedding : 0);
  for (const int matrix : expanded) bytes += leeway_.matrices[matrix].growth;

  kernels::Backend& backend = device_.backend();
  backend.reserve_weights(bytes);
  if (arrangement.lean_scratch) backend.use_lean_scratch();
  ShardLoader loader(backend, file_, *shape_, [&](const WeightBytes& loaded) {
    on_progress(static_cast<double>(loaded.matrices) / static_cast<double>(bytes));
  });
  loader.watch([&, index = 0](MatrixShare& share) mutable {
    const bool is_expanded = has_two_forms(backend, share) && std::ranges::binary_search(expanded, index++);
    share.compact = may_be_compact(share) && !is_expanded;
    share.on_host = share.only_looked_up && arrangement.embedding_on_host;
  });
  Shard shard = loader.model();
  drafter_->load(loader);
  return shard;
}

std::size_t Worker::tower_budget(bool on_host) const {
  // A CPU rank gains nothing by keeping blocks elsewhere.
  if (device_.kernels_name() == "cpu" || settings_.whole_tower) return std::numeric_limits<std::size_t>::max();
  return on_host ? 0 : kTowerBudget;
}

void Worker::load_tower(Collective& collective, const CollectiveOptions& limits, bool on_host) {
  const TowerShape shape(vision_file_->config(), rank_, ranks_, settings_.vision_cells);
  tower_ = std::make_unique<Tower>(device_.backend(), collective, limits, *vision_file_, shape, tower_budget(on_host));
  vision_file_.reset();
}

std::vector<proto::DiskEntry> Worker::start_mover(const proto::Load& command) {
  const PagePool pool = runner_->page_pool();
  std::optional<DiskStore> disk;
  std::vector<proto::DiskEntry> entries;
  if (!command.cache_dir.empty()) {
    std::string layout =
        fmt::format("{} {} {} {}", device_.kernels_name(), name_of(settings_.kv_type), ranks_, pool.page_bytes());
    if (settings_.yarn_factor != 1) layout += fmt::format(" yarn {}", settings_.yarn_factor);
    if (tower_ != nullptr) layout += fmt::format(" {:x}", tower_->fingerprint());
    entries = disk.emplace(command.cache_dir, file_->fingerprint(layout), rank_, pool.page_bytes()).scan();
  }
  mover_ = std::make_unique<Mover>(device_.backend(), runner_->host_pages(), std::move(disk));
  return entries;
}

proto::StepResult Worker::step(const proto::Command& command) {
  require(runner_ != nullptr, "steps come after the model is loaded");
  if (!std::holds_alternative<proto::Round>(command.body)) device_.idle_meter().interrupt();
  const auto run = [&](const auto& body) -> proto::StepResult {
    if constexpr (requires { runner_->run(body); }) {
      return runner_->run(body);
    } else if constexpr (requires { mover_->run(body); }) {
      mover_->run(body);
      return {};
    } else {
      throw Error("a start-up command is not a step");
    }
  };
  proto::StepResult result = std::visit(run, command.body);
  result.digest ^= proto::digest(result.sequences);
  mover_->report(result);
  return result;
}

}  // namespace tandem::worker
