#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "kernels/sampling_math.hpp"
#include "worker/step/runner.hpp"

namespace tandem::worker {

using kernels::Batch;
using kernels::HalfRows;
using kernels::RowRequest;

proto::StepResult Runner::run(const proto::Round& command) {
  const RoundShape shape = shape_of(command);
  clear_step();
  for (int i = 0; i < shape.sequences; ++i) plan_entry(i, shape.width, command.entries[i]);
  upload_step();
  drafter_.plan_round(draft_context_, command, shape, step_);
  device_.idle_meter().begin_round();

  graphs_.run(GraphOwner::kModel, shape, [&] { queue_round(shape); });
  begin_results(shape.sequences * shape.width);
  drafter_.read_round(draft_context_, shape);
  device_.idle_meter().end_round();
  const StepRows& rows = finish_results();
  if (rows.failed_drafts > 0 && !std::exchange(drafts_have_failed_, true) && shape_.rank == 0) {
    spdlog::warn(
        "The drafter's logits are not finite, so its drafts are useless. The output is still right, but slow; "
        "download the drafter again, or use another --spec");
  }

  proto::StepResult result{.sequences = {}, .digest = rows.checksum};
  int first = 0;
  for (const proto::RoundEntry& entry : command.entries) {
    Slot& slot = slots_[entry.slot];
    slot.pending.assign(rows.tokens.begin() + first, rows.tokens.begin() + first + entry.rows());
    proto::SequenceResult& sequence = result.sequences.emplace_back();
    sequence.drafts.assign(slot.pending.begin() + 1, slot.pending.end());
    for (const kernels::RowSample& sample : std::span(rows.samples).subspan(first, entry.rows())) {
      sequence.samples.push_back(to_sample(sample, slot.top_logprobs));
    }
    first += shape.width;
  }
  return result;
}

RoundShape Runner::shape_of(const proto::Round& command) {
  RoundShape shape{.sequences = static_cast<int>(command.entries.size())};
  PerSequence<bool> seen{};
  for (const proto::RoundEntry& entry : command.entries) {
    shape.needs_cutoffs |= kernels::needs_cutoff(slots_[entry.slot].sampling);
    require(!std::exchange(seen[entry.slot], true), "a slot may be in a round once");
    require(entry.draft_count == 0 ||
                (entry.draft_count > 0 && entry.draft_count <= drafter_.max_drafts() && entry.drafts.empty()),
            "the drafter has a limit, and its drafts exclude the coordinator's");
    shape.width = std::max(shape.width, entry.rows());
    shape.drafts = std::max(shape.drafts, entry.draft_count);
  }
  require(shape.sequences >= 1 && shape.width <= buffers_.capacity.sequence_rows &&
              shape.sequences * shape.width <= kMaxRoundRows,
          "a round's rows must be within the limits");
  // Lookup drafts come in every length. The long ones share a graph, padded to the most that fits.
  if (shape.width > 1 + kMaxDrafts) shape.width = std::min(kMaxSequenceRows, kMaxRoundRows / shape.sequences);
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
  if (keep > 0) slot.last_kept_row = keep - 1;
  step_.sequences[sequence] = slots_.rows_at(slot_index, slot.length, 0);
  step_.sequences[sequence].replay = keep;
}

void Runner::plan_entry(int sequence, int width, const proto::RoundEntry& entry) {
  const Slot& slot = slots_[entry.slot];
  require(entry.position > 0, "an anchor must follow a prompt");
  slots_.set_rope_offset(entry.slot, entry.rope_offset, entry.position);
  plan_commit(sequence, entry.slot, entry.keep);
  const int rows = entry.rows();
  const int first = sequence * width;
  require(entry.position == slot.length, "an anchor must follow its sequence");
  slots_.extend(entry.slot, entry.new_pages, entry.position + rows + 1);
  step_.rows.tokens[first] = entry.anchor;
  std::ranges::copy(entry.drafts, step_.rows.tokens.begin() + first + 1);
  slots_.require_tokens(std::span(step_.rows.tokens).subspan(first, rows));

  step_.sequences[sequence].rows = rows;
  for (int row = 0; row < rows; ++row) {
    RowRequest& request = step_.requests[first + row];
    request = request_for(entry.slot, entry.position + row + 1);
    request.masked = row == 0 && slots_.upload_mask(entry.slot, entry.mask);
    request.recent_first = first;
    request.recent_count = row + 1;
  }
}

void Runner::queue_round(const RoundShape& shape) {
  Step& step = *buffers_.step;
  queue_commit_counts();
  drafter_.draft(draft_context_, shape);
  const Batch batch{step.sequences.data(), shape.sequences, shape.width};
  const Pass pass{.batch = batch,
                  .tap = [&](const LayerInput& input) { drafter_.read_layer(draft_context_, input, nullptr); }};
  const HalfRows hidden = model_.run_layers(shard_.decoder, model_.embed(step.rows.tokens.data(), batch.rows()), pass);
  model_.sample(shard_.head,
                {hidden, batch.rows(), step.requests.data(), shape.needs_cutoffs, buffers_.sampled_tokens});
}

void Runner::queue_commit_counts() {
  backend_.count_tokens({buffers_.token_counts, buffers_.step->counted.data(), static_cast<int>(step_.counted.size())});
}

}  // namespace tandem::worker
