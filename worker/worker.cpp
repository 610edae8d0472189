#include "worker/worker.hpp"

#include <algorithm>
#include <numeric>

#include "common/error.hpp"
#include "common/model/synthetic_model.hpp"
#include "proto/encoding.hpp"
#include "worker/model/shard_loader.hpp"
#include "worker/runner.hpp"

namespace tandem::worker {
namespace {

Capacity capacity_for(const proto::Measure& settings, int chunk, int slots, int pages) {
  require(settings.kv_dtype == "f16" || settings.kv_dtype == "int8", "the KV type must be f16 or int8");
  return {settings.kv_dtype == "f16" ? kernels::KvType::kF16 : kernels::KvType::kInt8,
          settings.speculative ? kMaxSequenceRows : 1, chunk, slots, pages};
}

CollectiveOptions collective_for(const proto::Measure& settings, const ShardShape& shape, int chunk) {
  return {settings.collective, std::max(chunk, kMaxRoundRows), shape.model.hidden_size};
}

/// Runs a short prompt and a round, so that a library or kernel that does not work on this card stops the start and not
/// the first request, which is also spared their loading.
void warm_up(Runner& runner, const proto::Load& load) {
  constexpr int kPages = 2;
  std::vector<int> pages(std::min({kPages, load.pages, ceil_div(load.max_context, kPageTokens)}));
  std::iota(pages.begin(), pages.end(), 0);
  const int length = std::min(load.prefill_chunk, static_cast<int>(pages.size()) * kPageTokens - 2);
  runner.run(proto::Open{});
  runner.run(proto::Prefill{.tokens = std::vector<int>(length), .new_pages = pages, .sample = true});
  runner.run(proto::Round{{{.position = length, .drafts = {}, .new_pages = {}}}});
}

}  // namespace

Worker::Worker(Device& device, int rank, int ranks) : device_(device), rank_(rank), ranks_(ranks) {}

Worker::~Worker() = default;

proto::Footprint Worker::measure(const proto::Measure& command) {
  require(runner_ == nullptr, "a model is measured before it is loaded");
  kernels::Backend& backend = device_.backend();
  settings_ = command;
  std::unique_ptr<ModelFile> file = command.synthetic_layers > 0 ? make_synthetic_model(command.synthetic_layers)
                                                                 : open_model(command.model_path, command.mtp_path);
  loader_ = std::make_unique<ShardLoader>(backend, std::move(file), rank_, ranks_, command.vocab_size,
                                          command.draft_vocabulary);
  const ShardShape& shape = loader_->shape();
  const auto bytes = [&](int chunk, int slots, int pages) {
    return Buffers(shape, backend, capacity_for(command, chunk, slots, pages), nullptr).bytes +
           device_.collective_bytes(collective_for(command, shape, chunk));
  };
  // Some buffers have a floor, so the cost of a chunk token is taken where it is highest. The sum is an upper bound.
  constexpr int kLong = 1 << 16;
  const std::size_t base = bytes(0, 0, 0);
  return {.device_name = backend.device_name(),
          .free = backend.free_bytes(),
          .used = device_.used_bytes(),
          .weights = loader_->weight_bytes(),
          .fixed = base + loader_->scratch_bytes(),
          .per_chunk_token = ceil_div<std::size_t>(bytes(2 * kLong, 0, 0) - bytes(kLong, 0, 0), kLong),
          .per_slot = bytes(0, 1, 0) - base,
          .per_page = bytes(0, 0, 1) - base};
}

proto::Ready Worker::load(const proto::Load& command, const std::function<void(double)>& on_progress) {
  require(loader_ != nullptr && runner_ == nullptr, "a model is loaded once, after it is measured");
  const ShardShape& shape = loader_->shape();
  require(command.slots >= 1 && command.slots <= kMaxSlots && command.pages >= 1 && command.prefill_chunk >= 1 &&
              command.max_context >= 1 && command.max_context <= shape.model.max_positions,
          "the capacity must be within the limits");
  // Connecting first shows a bad link before the long wait for the weights.
  Connection connection = device_.connect(collective_for(settings_, shape, command.prefill_chunk));
  Shard shard = loader_->load(on_progress);
  runner_ = std::make_unique<Runner>(device_, std::move(connection.collective), shape, std::move(shard),
                                     capacity_for(settings_, command.prefill_chunk, command.slots, command.pages),
                                     settings_.vocab_size, command.cuda_graphs);
  loader_.reset();
  if (device_.kernels_name() != "cpu") warm_up(*runner_, command);
  return {connection.name, connection.probe, device_.kernels_name(), device_.used_bytes(),
          device_.backend().launch_configurations()};
}

proto::StepResult Worker::step(const proto::Command& command) {
  require(runner_ != nullptr, "steps come after the model is loaded");
  if (!std::holds_alternative<proto::Round>(command.body)) device_.idle_meter().interrupt();
  const auto run = [&](const auto& body) -> proto::StepResult {
    if constexpr (requires { runner_->run(body); }) {
      return runner_->run(body);
    } else {
      throw Error("a start-up command is not a step");
    }
  };
  proto::StepResult result = std::visit(run, command.body);
  result.digest = proto::digest(result.sequences);
  return result;
}

}  // namespace tandem::worker
