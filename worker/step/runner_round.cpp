#include <algorithm>
#include <utility>

#include "kernels/sampling_math.hpp"
#include "worker/step/runner.hpp"

namespace tandem::worker {
namespace {

using kernels::Batch;
using kernels::HalfRows;
using kernels::RowRequest;

int rows_of(const proto::RoundEntry& entry) { return 1 + entry.mtp_drafts + static_cast<int>(entry.drafts.size()); }

/// A draft is drawn as its sample will be, with the same noise, so the two agree whenever the logits nearly do. It need
/// not be exact, so filters that would need the whole row make do with a short list.
RowRequest as_draft(RowRequest request) {
  if (kernels::needs_cutoff(request.settings)) request.settings.top_k = kernels::kMaxCandidates;
  request.top_logprobs = 0;
  request.store_at = request.recent_first + request.recent_count;
  return request;
}

}  // namespace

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
  step_.sequences[sequence] = slots_.rows_at(slot_index, slot.length, 0);
  step_.sequences[sequence].replay = keep;
}

void Runner::plan_entry(int sequence, int width, const proto::RoundEntry& entry) {
  const Slot& slot = slots_[entry.slot];
  require(entry.position > 0, "an anchor must follow a prompt");
  slots_.set_rope_offset(entry.slot, entry.rope_offset, entry.position);
  plan_commit(sequence, entry.slot, entry.keep);
  const int rows = rows_of(entry);
  const int first = sequence * width;
  require(entry.position == slot.length, "an anchor must follow its sequence");
  slots_.extend(entry.slot, entry.new_pages, entry.position + rows + 1);
  step_.rows.tokens[first] = entry.anchor;
  std::ranges::copy(entry.drafts, step_.rows.tokens.begin() + first + 1);
  slots_.require_tokens(std::span(step_.rows.tokens).subspan(first, rows));

  step_.sequences[sequence].rows = rows;
  step_.mtp_sequences[sequence] = slots_.rows_at(entry.slot, entry.position + 1, rows);
  step_.first_draft_states[sequence] = mtp_state_row(entry.slot, slot.mtp_row);
  for (int row = 0; row < rows; ++row) {
    RowRequest& request = step_.requests[first + row];
    request = request_for(entry.slot, entry.position + row + 1);
    request.masked = row == 0 && slots_.upload_mask(entry.slot, entry.mask);
    request.recent_first = first;
    request.recent_count = row + 1;
    step_.saved_states[first + row] = mtp_state_row(entry.slot, row);
    if (row >= entry.mtp_drafts) continue;
    step_.drafts[row].requests[sequence] = as_draft(request);
    step_.drafts[row].sequences[sequence] =
        slots_.rows_at(entry.slot, request.position, row + 1 < entry.mtp_drafts ? 1 : 0);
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
  const HalfRows hidden = model_.forward(model_.embed(step.rows.tokens.data(), batch.rows()), batch);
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

}  // namespace tandem::worker
