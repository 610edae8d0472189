#include "worker/draft/mtp_drafter.hpp"

#include <algorithm>
#include <utility>

#include "kernels/rope.hpp"
#include "kernels/sampling_math.hpp"
#include "worker/draft/draft_head.hpp"

namespace tandem::worker {
namespace {

using kernels::Batch;
using kernels::HalfRows;
using kernels::RowRequest;
using kernels::SequenceRows;

/// The layer reads each token with the hidden state before it, so it has no entry for a sequence's first.
constexpr int kFirstKey = 1;

/// Everything that varies within one of the drafter's graphs.
struct MtpStep {
  /// The making of one draft for each sequence that wants it.
  struct Draft {
    PerSequence<RowRequest> requests;
    PerSequence<SequenceRows> sequences;  ///< For the layer to read the draft, if another is to follow.
  };

  PerSequence<SequenceRows> sequences;  ///< For the layer to read the samples: one index after the model's rows.
  PerRow<int> saved_rows;               ///< Where each row's input and output are saved, or -1 for padding.
  PerSequence<int> first_rows;          ///< The saved outputs that the first drafts come from.
  std::array<Draft, kMaxDrafts> drafts;
};

/// A draft is drawn as its sample will be, with the same noise, so the two agree whenever the logits nearly do. It need
/// not be exact, so filters that would need the whole row make do with a short list.
RowRequest as_draft(RowRequest request) {
  if (kernels::needs_cutoff(request.settings)) request.settings.top_k = kernels::kMaxCandidates;
  request.top_logprobs = 0;
  request.store_at = request.recent_first + request.recent_count;
  return request;
}

class MtpDrafter final : public Drafter {
 public:
  MtpDrafter(std::vector<int> vocabulary, bool as_stored) : vocabulary_(std::move(vocabulary)), as_stored_(as_stored) {}

  [[nodiscard]] int max_drafts() const override { return kMaxDrafts; }
  [[nodiscard]] int kv_layers() const override { return 1; }

  void load(ShardLoader& loader) override {
    const ShardShape& shape = loader.shape();
    width_ = shape.model.hidden_size;
    const int columns = split_evenly(2 * width_, shape.ranks, kernels::kColumnMultiple, "MTP input size");
    first_column_ = shape.rank * columns;
    embedding_norm_ = loader.own_values("mtp.pre_fc_norm_embedding.weight");
    hidden_norm_ = loader.own_values("mtp.pre_fc_norm_hidden.weight");
    if (!as_stored_) loader.convert(in_four_bits);
    combine_ = loader.own_columns("mtp.fc.weight");
    decoder_ = {{loader.layer("mtp.layers.0.", LayerKind::kAttention)}, loader.own_values("mtp.norm.weight")};
    head_.load(loader, vocabulary_);
    weights_ = loader.release();
  }

  void lay_out(Arena& arena, const Capacity& capacity) override {
    slot_rows_ = capacity.sequence_rows;
    saved_inputs_ = arena.take_rows(capacity.slots * slot_rows_, width_);
    saved_outputs_ = arena.take_rows(capacity.slots * slot_rows_, width_);
    input_ = arena.take_rows(capacity.pass_rows(), 2 * width_);
    step_ = arena.take<MtpStep>(1);
    head_.lay_out(arena);
  }

  [[nodiscard]] std::size_t checkpoint_bytes() const override { return sizeof(Half) * width_; }

  [[nodiscard]] void* checkpoint_region(int slot_index, const Slot& slot) const override {
    return saved_inputs_.row(saved_row(slot_index, slot.last_kept_row));
  }

  void resume(const DraftContext& context, int slot_index, int next_token) override {
    context.backend.upload(context.buffers.prompt_tokens, &next_token, sizeof(int));
    read_last_row(context, slot_index, context.buffers.prompt_tokens, nullptr);
  }

  /// Drafts come from the last row's output alone, so the others only leave their keys and values. A picture's cells
  /// are read as their placeholder token, which can only cost drafts.
  void read_chunk(const DraftContext& context, const proto::Prefill& chunk, HalfRows hidden) override {
    const int last = static_cast<int>(chunk.tokens.size()) - 1;
    save_row(context, hidden.from_row(last), saved_inputs_, chunk.slot);
    if (!chunk.is_followed()) return;
    const int* tokens = context.buffers.prompt_tokens + 1;
    const auto positions_from = [&](int row) {
      return chunk.rope_positions.empty() ? nullptr : context.buffers.rope_positions + kernels::kRopeAxes * (row + 1L);
    };
    if (last > 0) {
      const Batch batch = upload_batch(context, chunk.slot, chunk.position + 1, last, positions_from(0));
      context.model.store_keys(decoder_.layers.front(), combine(context, tokens, hidden, last), {batch, kFirstKey});
    }
    read_last_row(context, chunk.slot, tokens + last, positions_from(last));
  }

  void plan_round(const DraftContext& context, const proto::Round& round, const RoundShape& shape,
                  const Step& step) override {
    head_.plan_round(context, round);
    MtpStep plan{};
    plan.saved_rows.fill(-1);
    for (int i = 0; i < shape.sequences; ++i) {
      const proto::RoundEntry& entry = round.entries[i];
      plan.sequences[i] = context.slots.rows_at(entry.slot, entry.position + 1, entry.rows());
      plan.first_rows[i] = saved_row(entry.slot, context.slots[entry.slot].last_kept_row);
      for (int row = 0; row < entry.rows(); ++row) plan.saved_rows[i * shape.width + row] = saved_row(entry.slot, row);
      for (int row = 0; row < entry.draft_count; ++row) {
        const RowRequest& request = step.requests[i * shape.width + row];
        plan.drafts[row].requests[i] = as_draft(request);
        plan.drafts[row].sequences[i] =
            context.slots.rows_at(entry.slot, request.position, row + 1 < entry.draft_count ? 1 : 0);
      }
    }
    context.backend.upload(step_, &plan, offsetof(MtpStep, drafts) + shape.drafts * sizeof(MtpStep::Draft));
  }

  void draft(const DraftContext& context, const RoundShape& shape) override {
    int* tokens = context.buffers.sampled_tokens;
    HalfRows states = context.buffers.normed;
    for (int i = 0; i < shape.drafts; ++i) {
      if (i == 0) {
        context.backend.copy_rows({saved_outputs_, step_->first_rows.data(), states, nullptr, shape.sequences, width_});
      } else {
        states = forward(context, tokens, states, {step_->drafts[i - 1].sequences.data(), shape.sequences, 1});
      }
      context.model.sample(head_.logits(context, states, shape.sequences), head_.vocabulary(),
                           {states, shape.sequences, step_->drafts[i].requests.data(), false, tokens});
    }
  }

  void read_round(const DraftContext& context, const RoundShape& shape) override {
    context.graphs.run(GraphOwner::kDrafter, {shape.sequences, shape.width}, [&] {
      const Batch batch{step_->sequences.data(), shape.sequences, shape.width};
      const auto save = [&](HalfRows from, HalfRows to) {
        context.backend.copy_rows({from, nullptr, to, step_->saved_rows.data(), batch.rows(), width_});
      };
      save(context.buffers.normed, saved_inputs_);
      save(forward(context, context.buffers.sampled_tokens, context.buffers.normed, batch), saved_outputs_);
    });
  }

 private:
  [[nodiscard]] int saved_row(int slot_index, int row) const { return slot_index * slot_rows_ + row; }

  void save_row(const DraftContext& context, HalfRows from, HalfRows to, int slot_index) const {
    context.backend.copy_rows({.from = from, .to = to.from_row(saved_row(slot_index, 0)), .rows = 1, .width = width_});
  }

  [[nodiscard]] Batch upload_batch(const DraftContext& context, int slot_index, int position, int rows,
                                   const int* rope_positions) const {
    const SequenceRows sequence = context.slots.rows_at(slot_index, position, rows);
    context.backend.upload(step_->sequences.data(), &sequence, sizeof(sequence));
    return {step_->sequences.data(), 1, rows, true, rope_positions};
  }

  /// Reads the token that follows the slot's, beside the saved hidden state, and saves the output to draft from.
  void read_last_row(const DraftContext& context, int slot_index, const int* token, const int* rope_positions) const {
    const Batch batch = upload_batch(context, slot_index, context.slots[slot_index].length, 1, rope_positions);
    const HalfRows hidden = saved_inputs_.from_row(saved_row(slot_index, 0));
    save_row(context, forward(context, token, hidden, batch), saved_outputs_, slot_index);
  }

  /// This rank's part of the layer's input.
  [[nodiscard]] kernels::Partials combine(const DraftContext& context, const int* tokens, HalfRows hidden,
                                          int rows) const {
    Model& model = context.model;
    context.backend.norm({hidden, model.norm(hidden_norm_), rows, input_.from_column(width_)});
    model.embed_and_norm(tokens, rows, embedding_norm_, input_);
    return model.linear(combine_, input_.from_column(first_column_), rows);
  }

  [[nodiscard]] HalfRows forward(const DraftContext& context, const int* tokens, HalfRows hidden,
                                 const Batch& batch) const {
    return context.model.run_layers(decoder_, combine(context, tokens, hidden, batch.rows()), {batch, kFirstKey});
  }

  std::vector<int> vocabulary_;
  bool as_stored_;
  int width_ = 0;         ///< Of the hidden state.
  int first_column_ = 0;  ///< Of `input_`, among those that this rank multiplies.
  int slot_rows_ = 0;

  WeightStore weights_;
  const float* embedding_norm_ = nullptr;
  const float* hidden_norm_ = nullptr;
  const kernels::Weights* combine_ = nullptr;
  Decoder decoder_;
  DraftHead head_;

  HalfRows saved_inputs_;   ///< [slot][row of its last round]: the model's hidden state.
  HalfRows saved_outputs_;  ///< Likewise, the layer's own.
  HalfRows input_;          ///< Each row is a normed embedding, then a normed hidden state.
  MtpStep* step_ = nullptr;
};

}  // namespace

std::unique_ptr<Drafter> make_mtp_drafter(std::vector<int> vocabulary, bool as_stored) {
  return std::make_unique<MtpDrafter>(std::move(vocabulary), as_stored);
}

}  // namespace tandem::worker
