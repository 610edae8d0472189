#include "worker/runner.hpp"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <utility>

#include "kernels/sampling_math.hpp"

namespace tandem::worker {
namespace {

using kernels::Batch;
using kernels::HalfRows;
using kernels::RowRequest;

static_assert(sizeof(StepRows) <= kernels::Backend::kMaxResultBytes);

int rows_of(const proto::RoundEntry& entry) { return 1 + entry.mtp_drafts + static_cast<int>(entry.drafts.size()); }

proto::Sample to_sample(const kernels::RowSample& row, int top_logprobs) {
  if (row.token < 0) return {-1, 0, {}};
  proto::Sample sample{row.token, row.logprob, {}};
  for (int i = 0; i < top_logprobs && row.top_tokens[i] != kernels::kNoToken; ++i) {
    sample.top.push_back({row.top_tokens[i], row.top_logprobs[i]});
  }
  return sample;
}

/// A draft is drawn as its sample will be, with the same noise, so the two agree whenever the logits nearly do. It need
/// not be exact, so filters that would need the whole row make do with a short list.
RowRequest as_draft(RowRequest request) {
  if (kernels::needs_cutoff(request.settings)) request.settings.top_k = kernels::kMaxCandidates;
  request.top_logprobs = 0;
  request.store_at = request.recent_first + request.recent_count;
  return request;
}

}  // namespace

Runner::Runner(Device& device, std::unique_ptr<Collective> collective, const ShardShape& shape, Shard shard,
               const Capacity& capacity, int vocab_size, bool graphs)
    : device_(device),
      backend_(device.backend()),
      collective_(std::move(collective)),
      shape_(shape),
      shard_(std::move(shard)),
      vocab_size_(vocab_size),
      graphs_(graphs),
      memory_(backend_.allocate(Buffers(shape, backend_, capacity, nullptr).bytes)),
      buffers_(shape, backend_, capacity, memory_.get()),
      model_(backend_, *collective_, shape_, shard_, buffers_, vocab_size),
      slots_(backend_, shape_, buffers_) {}

proto::StepResult Runner::run(const proto::Configure& command) {
  const int index = command.launch_configuration;
  require(index >= 0 && index < std::ssize(backend_.launch_configurations()), "a launch configuration must exist");
  device_.forget_recordings();
  backend_.use_launch_configuration(index);
  return {};
}

// ---- Prefill ----

proto::StepResult Runner::run(const proto::Prefill& command) {
  Slot& slot = slots_[command.slot];
  const int rows = static_cast<int>(command.tokens.size());
  const bool is_followed = command.next_token >= 0 || command.sample;
  require(rows >= 1 && rows <= buffers_.capacity.chunk, "a chunk must fit --prefill-chunk");
  require(command.position == slot.length && slot.pending.empty(), "a chunk must start where its sequence ends");
  require(command.next_token < 0 || !command.sample, "only a prompt's last chunk may sample");
  std::vector<int> tokens = command.tokens;
  if (command.next_token >= 0) tokens.push_back(command.next_token);
  require_tokens(tokens);
  slot.length += rows;
  slots_.extend(command.slot, command.new_pages, slot.length + (is_followed ? 1 : 0));

  clear_step();
  step_.sequences[0] = {command.slot, command.position, rows};
  step_.mtp_sequences[0] = {command.slot, command.position + 1, rows};
  step_.requests[0] = request_for(command.slot, slot.length);
  upload_step();
  backend_.upload(buffers_.prompt_tokens, tokens.data(), std::span(tokens).size_bytes());
  Step& step = *buffers_.step;
  const HalfRows hidden = model_.forward(buffers_.prompt_tokens, {step.sequences.data(), 1, rows, true});

  proto::SequenceResult result;
  if (command.score) score(command, hidden, result);
  if (command.sample) {
    model_.sample({hidden.from_row(rows - 1), 1, step.requests.data(), kernels::needs_cutoff(slot.sampling),
                   buffers_.prompt_tokens + rows});
  }
  begin_results(1);
  slot.mtp_row = 0;
  if (shape_.mtp) {
    backend_.copy_rows({.from = hidden.from_row(rows - 1),
                        .to = buffers_.hidden_states.from_row(mtp_state_row(command.slot, 0)),
                        .rows = 1,
                        .width = shape_.model.hidden_size});
  }
  if (shape_.mtp && is_followed) {
    const HalfRows states =
        model_.forward_mtp(buffers_.prompt_tokens + 1, hidden, {step.mtp_sequences.data(), 1, rows, true});
    backend_.copy_rows({.from = states.from_row(rows - 1),
                        .to = buffers_.mtp_states.from_row(mtp_state_row(command.slot, 0)),
                        .rows = 1,
                        .width = shape_.model.hidden_size});
  }
  const StepRows& results = finish_results();
  if (command.sample) result.samples.push_back(to_sample(results.samples[0], slot.top_logprobs));
  return {{std::move(result)}};
}

/// The head takes a round's worth of rows at a time. The step is left as it was found.
void Runner::score(const proto::Prefill& command, HalfRows hidden, proto::SequenceResult& result) {
  std::vector<int> targets(command.tokens.begin() + 1, command.tokens.end());
  if (command.next_token >= 0) targets.push_back(command.next_token);
  const RowRequest sampled = step_.requests[0];
  for (int first = 0; first < std::ssize(targets); first += kMaxRoundRows) {
    const int rows = std::min(kMaxRoundRows, static_cast<int>(targets.size()) - first);
    for (int row = 0; row < rows; ++row) {
      step_.requests[row] = {
          .settings = {}, .active = true, .top_logprobs = sampled.top_logprobs, .target = targets[first + row]};
    }
    upload_step();
    model_.sample({hidden.from_row(first), rows, buffers_.step->requests.data(), false, buffers_.sampled_tokens});
    begin_results(rows);
    for (const kernels::RowSample& sample : std::span(finish_results().samples).first(rows)) {
      result.samples.push_back(to_sample(sample, sampled.top_logprobs));
    }
  }
  step_.requests[0] = sampled;
  upload_step();
}

// ---- Rounds ----

proto::StepResult Runner::run(const proto::Round& command) {
  const RoundShape shape = shape_of(command);
  clear_step();
  for (int i = 0; i < shape.sequences; ++i) plan_entry(i, shape.width, command.entries[i]);
  upload_step();
  device_.idle_meter().begin_round();

  // A byte for each part of the shape; the top one tells the round's two graphs apart.
  const std::uint64_t batch_key = shape.sequences | shape.width << 8;
  replay(batch_key | shape.mtp_drafts << 16 | int{shape.needs_cutoffs} << 24, [&] { queue_round(shape); });
  begin_results(shape.sequences * shape.width);
  if (shape_.mtp) replay(batch_key | std::uint64_t{1} << 56U, [&] { queue_mtp_advance(shape); });
  device_.idle_meter().end_round();
  const StepRows& rows = finish_results();

  proto::StepResult result;
  int first = 0;
  for (const proto::RoundEntry& entry : command.entries) {
    Slot& slot = slots_[entry.slot];
    slot.pending.assign(rows.tokens.begin() + first, rows.tokens.begin() + first + rows_of(entry));
    proto::SequenceResult& sequence = result.sequences.emplace_back();
    sequence.drafts.assign(slot.pending.begin() + 1, slot.pending.end());
    for (const kernels::RowSample& sample : std::span(rows.samples).subspan(first, rows_of(entry))) {
      sequence.samples.push_back(to_sample(sample, slot.top_logprobs));
    }
    first += shape.width;
  }
  return result;
}

Runner::RoundShape Runner::shape_of(const proto::Round& command) {
  RoundShape shape{.sequences = static_cast<int>(command.entries.size())};
  PerSequence<bool> seen{};
  for (const proto::RoundEntry& entry : command.entries) {
    shape.needs_cutoffs |= kernels::needs_cutoff(slots_[entry.slot].sampling);
    require(!std::exchange(seen[entry.slot], true), "a slot may be in a round once");
    require(entry.mtp_drafts == 0 ||
                (shape_.mtp && entry.mtp_drafts > 0 && entry.mtp_drafts <= kMaxMtpDrafts && entry.drafts.empty()),
            "MTP drafts need the MTP layer, and exclude other drafts");
    shape.width = std::max(shape.width, rows_of(entry));
    shape.mtp_drafts = std::max(shape.mtp_drafts, entry.mtp_drafts);
  }
  require(shape.sequences >= 1 && shape.width <= buffers_.capacity.sequence_rows &&
              shape.sequences * shape.width <= kMaxRoundRows,
          "a round's rows must be within the limits");
  // Lookup drafts come in every length. The long ones share a graph, padded to the most that fits.
  if (shape.width > 1 + kMaxMtpDrafts) shape.width = std::min(kMaxSequenceRows, kMaxRoundRows / shape.sequences);
  return shape;
}

void Runner::plan_commit(int sequence, int slot_index, int keep) {
  Slot& slot = slots_[slot_index];
  require(keep >= 0 && keep <= std::ssize(slot.pending), "only the last round's rows can be kept");
  for (int i = 0; i < keep; ++i) {
    step_.counted[sequence * kMaxSequenceRows + i] = slot_index * buffers_.vocab_rows + slot.pending[i];
  }
  slot.pending.clear();
  slot.length += keep;
  if (keep > 0) slot.mtp_row = keep - 1;
  step_.sequences[sequence] = {slot_index, slot.length, 0, keep};
}

void Runner::plan_entry(int sequence, int width, const proto::RoundEntry& entry) {
  plan_commit(sequence, entry.slot, entry.keep);
  const Slot& slot = slots_[entry.slot];
  const int rows = rows_of(entry);
  const int first = sequence * width;
  require(entry.position == slot.length && slot.length > 0, "an anchor must follow its sequence");
  slots_.extend(entry.slot, entry.new_pages, entry.position + rows + 1);
  step_.rows.tokens[first] = entry.anchor;
  std::ranges::copy(entry.drafts, step_.rows.tokens.begin() + first + 1);
  require_tokens(std::span(step_.rows.tokens).subspan(first, rows));

  step_.sequences[sequence].rows = rows;
  step_.mtp_sequences[sequence] = {entry.slot, entry.position + 1, rows};
  step_.first_draft_states[sequence] = mtp_state_row(entry.slot, slot.mtp_row);
  for (int row = 0; row < rows; ++row) {
    RowRequest& request = step_.requests[first + row];
    request = request_for(entry.slot, entry.position + row + 1);
    request.recent_first = first;
    request.recent_count = row + 1;
    step_.saved_states[first + row] = mtp_state_row(entry.slot, row);
    if (row >= entry.mtp_drafts) continue;
    step_.drafts[row].requests[sequence] = as_draft(request);
    step_.drafts[row].sequences[sequence] = {entry.slot, request.position, row + 1 < entry.mtp_drafts ? 1 : 0};
  }
}

void Runner::queue_round(const RoundShape& shape) {
  Step& step = *buffers_.step;
  queue_commit_counts();

  HalfRows states = buffers_.normed;
  for (int i = 0; i < shape.mtp_drafts; ++i) {
    if (i == 0) {
      backend_.copy_rows({buffers_.mtp_states, step.first_draft_states.data(), states, nullptr, shape.sequences,
                          shape_.model.hidden_size});
    } else {
      states = model_.forward_mtp(buffers_.sampled_tokens, states,
                                  {step.drafts[i - 1].sequences.data(), shape.sequences, 1});
    }
    model_.sample_draft({states, shape.sequences, step.drafts[i].requests.data(), false, buffers_.sampled_tokens});
  }

  const Batch batch{step.sequences.data(), shape.sequences, shape.width};
  const HalfRows hidden = model_.forward(step.rows.tokens.data(), batch);
  model_.sample({hidden, batch.rows(), step.requests.data(), shape.needs_cutoffs, buffers_.sampled_tokens});
}

void Runner::queue_mtp_advance(const RoundShape& shape) {
  Step& step = *buffers_.step;
  const Batch batch{step.mtp_sequences.data(), shape.sequences, shape.width};
  backend_.copy_rows({buffers_.normed, nullptr, buffers_.hidden_states, step.saved_states.data(), batch.rows(),
                      shape_.model.hidden_size});
  const HalfRows states = model_.forward_mtp(buffers_.sampled_tokens, buffers_.normed, batch);
  backend_.copy_rows(
      {states, nullptr, buffers_.mtp_states, step.saved_states.data(), batch.rows(), shape_.model.hidden_size});
}

void Runner::queue_commit_counts() {
  backend_.count_tokens({buffers_.token_counts, buffers_.step->counted.data(), static_cast<int>(step_.counted.size())});
}

void Runner::replay(std::uint64_t key, const std::function<void()>& work) {
  graphs_ ? device_.replay(key, work) : work();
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

proto::StepResult Runner::run(const proto::SwapOut& command) {
  commit(command.slot, command.keep);
  slots_.swap_out(command.slot, command.ticket);
  collective_->check();
  return {};
}

proto::StepResult Runner::run(const proto::SwapIn& command) {
  slots_.swap_in(command);
  return {};
}

proto::StepResult Runner::run(const proto::Discard& command) {
  slots_.discard(command.ticket);
  return {};
}

// ---- Checkpoints ----

SlotState Runner::state_of(int slot_index) {
  const Slot& slot = slots_[slot_index];
  Half* hidden = buffers_.hidden_states.from_row(mtp_state_row(slot_index, slot.mtp_row)).data;
  return {.recurrent = buffers_.recurrent_memory(slot_index),
          .hidden = std::as_writable_bytes(std::span(hidden, shape_.model.hidden_size)),
          .partial_page = slot.length % kPageTokens == 0 ? -1 : slot.pages[slot.length / kPageTokens]};
}

proto::StepResult Runner::run(const proto::Checkpoint& command) {
  commit(command.slot, command.keep);
  require(command.length > 0 && command.length == slots_[command.slot].length, "a checkpoint ends with its sequence");
  save_state(backend_, page_pool(), state_of(command.slot), command.state_pages);
  return {};
}

proto::StepResult Runner::run(const proto::Resume& command) {
  const int slot_index = command.open.slot;
  require(command.length > 0, "a checkpoint holds tokens");
  require_tokens({&command.next_token, 1});
  slots_.open(command.open);
  slots_.extend(slot_index, command.pages, command.length + 1);
  slots_[slot_index].length = command.length;
  restore_state(backend_, page_pool(), state_of(slot_index), command.state_pages);
  if (!shape_.mtp) return {};

  clear_step();
  step_.mtp_sequences[0] = {slot_index, command.length, 1};
  upload_step();
  backend_.upload(buffers_.prompt_tokens, &command.next_token, sizeof(int));
  model_.forward_mtp(buffers_.prompt_tokens, buffers_.hidden_states.from_row(mtp_state_row(slot_index, 0)),
                     {buffers_.step->mtp_sequences.data(), 1, 1});
  return {};
}

// ---- The step's input and results ----

void Runner::require_tokens(std::span<const int> tokens) const {
  require(std::ranges::all_of(tokens, [&](int token) { return token >= 0 && token < vocab_size_; }),
          "tokens must be in the vocabulary");
}

RowRequest Runner::request_for(int slot_index, int position) {
  const Slot& slot = slots_[slot_index];
  return {.settings = slot.sampling,
          .active = true,
          .slot = slot_index,
          .position = position,
          .top_logprobs = slot.top_logprobs};
}

int Runner::mtp_state_row(int slot_index, int row) const { return slot_index * buffers_.capacity.sequence_rows + row; }

void Runner::clear_step() {
  step_ = {};
  step_.counted.fill(-1);
  step_.saved_states.fill(-1);
}

void Runner::upload_step() { backend_.upload(buffers_.step, &step_, offsetof(Step, rows.samples)); }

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
