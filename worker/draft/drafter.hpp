// A drafter guesses a sequence's next tokens, which the round then verifies. It owns its weights, its state in each
// slot, its part of a checkpoint and its graphs. Whatever it computes can change the speed, but never the output.
#pragma once

#include <memory>

#include "proto/startup.hpp"
#include "worker/model/model.hpp"
#include "worker/model/shard_loader.hpp"
#include "worker/step/graphs.hpp"
#include "worker/step/slots.hpp"

namespace tandem::worker {

/// The parts of a rank that a drafter's steps use.
struct DraftContext {
  kernels::Backend& backend;
  Collective& collective;
  Model& model;
  const Buffers& buffers;
  Slots& slots;
  const Graphs& graphs;
};

/// This class itself drafts nothing, and serves when speculation is off or by lookup alone. Its steps only queue work.
class Drafter {
 public:
  virtual ~Drafter() = default;

  /// The most tokens that it drafts for a sequence in a round.
  [[nodiscard]] virtual int max_drafts() const { return 0; }
  /// The attention layers that it adds to every KV page, after the model's.
  [[nodiscard]] virtual int kv_layers() const { return 0; }
  /// The most outputs of a product in Buffers::product, if those may be more than the model's.
  [[nodiscard]] virtual int widest_product() const { return 0; }

  /// These two are called to measure memory, with a loader and an arena that only count, and then in earnest.
  virtual void load(ShardLoader& /*loader*/) {}
  virtual void lay_out(Arena& /*arena*/, const Capacity& /*capacity*/) {}

  /// What a checkpoint must keep of a slot besides its pages, once nothing is left to commit: its size, and its place.
  [[nodiscard]] virtual std::size_t checkpoint_bytes() const { return 0; }
  [[nodiscard]] virtual void* checkpoint_region(int /*slot_index*/, const Slot& /*slot*/) const { return nullptr; }
  /// Likewise for state that it can do without. That comes last in a checkpoint, so a server with this drafter shares
  /// its cache folder with one that has none. It is zeros, or another drafter's, if the checkpoint comes from there.
  [[nodiscard]] virtual std::size_t appendix_bytes() const { return 0; }
  [[nodiscard]] virtual void* appendix(int /*slot_index*/) const { return nullptr; }
  /// The slot has its state back, and `next_token` follows its tokens.
  virtual void resume(const DraftContext& /*context*/, int /*slot_index*/, int /*next_token*/) {}

  /// The model is about to run a layer on rows of `chunk`, or of a round if that is null. In a round it is recorded.
  virtual void read_layer(const DraftContext& /*context*/, const LayerInput& /*input*/,
                          const proto::Prefill* /*chunk*/) {}
  /// The model has read a chunk into `hidden`. Buffers::prompt_tokens holds it, and the token after it if there is one.
  virtual void read_chunk(const DraftContext& /*context*/, const proto::Prefill& /*chunk*/,
                          kernels::HalfRows /*hidden*/) {}

  /// Uploads what its graphs need for a round. `step` is the host's copy of the round's input.
  virtual void plan_round(const DraftContext& /*context*/, const proto::Round& /*round*/, const RoundShape& /*shape*/,
                          const Step& /*step*/) {}
  /// Writes the drafts into the step's tokens. It is recorded as the start of the round's graph.
  virtual void draft(const DraftContext& /*context*/, const RoundShape& /*shape*/) {}
  /// The model has read a round into Buffers::normed, and drawn Buffers::sampled_tokens.
  virtual void read_round(const DraftContext& /*context*/, const RoundShape& /*shape*/) {}
};

std::unique_ptr<Drafter> make_drafter(const proto::DrafterSpec& spec, const ModelFile& model, kernels::Backend& backend,
                                      int rank, int ranks);

}  // namespace tandem::worker
