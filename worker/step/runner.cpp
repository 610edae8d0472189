#include "worker/step/runner.hpp"

#include <cstddef>
#include <cstring>
#include <utility>

namespace tandem::worker {

static_assert(sizeof(StepRows) <= kernels::Backend::kMaxResultBytes);

Runner::Runner(Device& device, std::unique_ptr<Collective> collective, const ShardShape& shape, Shard shard,
               Drafter& drafter, const Capacity& capacity, const proto::Load& load, Tower* tower)
    : device_(device),
      backend_(device.backend()),
      collective_(std::move(collective)),
      shape_(shape),
      shard_(std::move(shard)),
      drafter_(drafter),
      graphs_(device, load.cuda_graphs),
      memory_(backend_.allocate(bytes(shape, backend_, drafter, capacity))),
      arena_(memory_.get()),
      buffers_(shape, backend_, capacity, arena_),
      model_(backend_, *collective_, shape_, shard_, buffers_),
      slots_(backend_, shape_, buffers_, drafter),
      host_pages_(backend_, shape_, buffers_, load.host_pages),
      tower_(tower) {
  drafter.lay_out(arena_, capacity);
}

std::size_t Runner::bytes(const ShardShape& shape, const kernels::Backend& backend, Drafter& drafter,
                          const Capacity& capacity) {
  Arena arena(nullptr);
  [[maybe_unused]] const Buffers buffers(shape, backend, capacity, arena);
  drafter.lay_out(arena, capacity);
  return arena.bytes();
}

proto::StepResult Runner::run(const proto::Configure& command) {
  const int index = command.launch_configuration;
  require(index >= 0 && index < std::ssize(backend_.launch_configurations()), "a launch configuration must exist");
  device_.forget_recordings();
  backend_.use_launch_configuration(index);
  backend_.avoid_routes(command.avoided_routes);
  return {};
}

proto::StepResult Runner::run(const proto::Ping& /*command*/) {
  backend_.synchronize();
  return {};
}

// ---- Slots ----

proto::StepResult Runner::run(const proto::Open& command) {
  slots_.open(command);
  return {};
}

void Runner::commit(int slot_index, int keep) {
  clear_step();
  plan_commit(0, slot_index, keep);
  if (keep == 0) return;
  upload_step();
  queue_commit_counts();
  model_.commit({buffers_.step->sequences.data(), 1, 1});
}

proto::StepResult Runner::run(const proto::Repage& command) {
  slots_.repage(command.slot, command.pages, command.skipped_pages);
  return {};
}

// ---- Checkpoints ----

proto::StepResult Runner::run(const proto::Snapshot& command) {
  commit(command.slot, command.keep);
  require(command.length > 0 && command.length == slots_[command.slot].length, "a checkpoint ends with its sequence");
  save_state(backend_, host_pages_.pool(command.state_tier), slots_.state(command.slot), command.state_pages);
  return {};
}

proto::StepResult Runner::run(const proto::Restore& command) {
  const int slot_index = command.open.slot;
  require(command.length > 0 && command.length < shape_.model.max_positions,
          "a checkpoint holds tokens, and leaves room");
  slots_.require_tokens({&command.next_token, 1});
  slots_.open(command.open);
  slots_[slot_index].length = command.length;
  slots_.repage(slot_index, command.pages, command.skipped_pages);
  slots_.set_rope_offset(slot_index, command.rope_offset, command.length);
  restore_state(backend_, host_pages_.pool(command.state_tier), slots_.state(slot_index), command.state_pages);
  drafter_.resume(draft_context_, slot_index, command.next_token);
  return {};
}

// ---- The step's input and results ----

kernels::RowRequest Runner::request_for(int slot_index, int position) {
  const Slot& slot = slots_[slot_index];
  kernels::RowRequest request{.settings = slot.sampling,
                              .active = true,
                              .slot = slot_index,
                              .position = position,
                              .top_logprobs = slot.top_logprobs};
  request.biased = slot.biased;
  return request;
}

proto::Sample Runner::to_sample(const kernels::RowSample& row, int top_logprobs) {
  if (row.token < 0) return {-1, 0, {}};
  proto::Sample sample{row.token, row.logprob, {}};
  for (int i = 0; i < top_logprobs && row.top_tokens[i] != kernels::kNoToken; ++i) {
    sample.top.push_back({row.top_tokens[i], row.top_logprobs[i]});
  }
  return sample;
}

void Runner::clear_step() {
  step_ = {};
  step_.counted.fill(-1);
}

void Runner::upload_step() { backend_.upload(buffers_.step, &step_, offsetof(Step, rows.checksum)); }

void Runner::begin_results(int rows) {
  backend_.begin_download(&buffers_.step->rows, offsetof(StepRows, samples) + rows * sizeof(kernels::RowSample));
}

const StepRows& Runner::finish_results() {
  const std::span<const std::byte> bytes = backend_.finish_download();
  collective_->check();
  std::memcpy(&step_.rows, bytes.data(), bytes.size());
  return step_.rows;
}

}  // namespace tandem::worker
