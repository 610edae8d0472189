// The forward pass, written once for every backend. It only queues ops: nothing here waits, allocates or branches on
// data, so any sequence of calls can be recorded as a graph.
#pragma once

#include <array>
#include <functional>
#include <limits>
#include <optional>
#include <span>

#include "worker/device/device.hpp"
#include "worker/model/buffers.hpp"

namespace tandem::worker {

/// Rows to draw tokens for. The samples go to the step's rows.
struct Draw {
  kernels::HalfRows hidden;
  int rows = 0;
  const kernels::RowRequest* requests = nullptr;
  bool needs_cutoffs = false;  ///< Of some row; never with the draft head.
  int* tokens = nullptr;       ///< Receives each row's token.
};

/// The residual of some rows of a pass, as it enters a layer.
struct LayerInput {
  int layer = 0;
  const float* residual = nullptr;
  int first_row = 0;
  int rows = 0;
  bool is_scattered = false;  ///< If so, one rank has each row, and the others have zeros there.
};

/// The rows of one pass through some layers.
struct Pass {
  kernels::Batch batch;
  int first_key = 0;         ///< The first KV index that they attend to.
  bool sum_queries = false;  ///< Whether their queries are added to Buffers::query_sums.
  /// Of the model's own prefill: the host's copy of the batch's sequence. Only such a pass is cut, and it keeps its
  /// residual apart from that of rounds, so that it can stop between layers.
  std::optional<kernels::SequenceRows> chunk{};
  int first_layer = 0;
  int most_layers = std::numeric_limits<int>::max();
  bool store_only = false;  ///< Whether attention only stores their keys and values.
  std::function<void(const LayerInput&)> tap{};
};

class Model {
 public:
  Model(kernels::Backend& backend, Collective& collective, const ShardShape& shape, const Shard& shard,
        const Buffers& buffers);

  /// This rank's part of each token's embedding, as one plane in Buffers::product; the parts add up to it.
  kernels::Partials embed(const int* tokens, int rows);
  /// Sums the ranks' parts of the tokens' embeddings, and norms them.
  void embed_and_norm(const int* tokens, int rows, const float* norm_weight, kernels::HalfRows out);
  /// `update` is this rank's part of what starts the residual, if the pass starts at layer 0. After the last layer, the
  /// result is each row's hidden state after the final norm, valid until the next pass.
  kernels::HalfRows run_layers(const Decoder& decoder, kernels::Partials update, const Pass& pass);
  /// Runs an attention layer only as far as it takes to store the rows' keys and values.
  void store_keys(const Layer& layer, const kernels::Partials& update, Pass pass);
  /// Only replays the batch's committed rows into the recurrent state. Its sequences have no rows of their own.
  void commit(const kernels::Batch& batch);
  void sample(const Head& head, const Draw& draw);
  /// The same from this rank's logits for `draw.hidden`.
  void sample(const kernels::Partials& logits, const kernels::VocabularyPart& vocabulary, const Draw& draw);
  /// Only as far as the summaries, which are [rank][row].
  const kernels::RowSummary* summarize(const kernels::Partials& logits, const kernels::VocabularyPart& vocabulary,
                                       const Draw& draw);
  [[nodiscard]] kernels::History history() const;
  [[nodiscard]] const Head& head() const { return shard_.head; }

  kernels::Partials linear(const kernels::Weights* weights, kernels::HalfRows x, int rows);
  [[nodiscard]] kernels::NormWeights norm(const float* weight) const;

 private:
  /// Rows of a pass that go through the layers together, and are exchanged in one lane of the collective.
  struct Part {
    Pass pass;
    int lane = 0;
    int first_row = 0;  ///< In Buffers::residual and Buffers::normed.

    [[nodiscard]] int rows() const { return pass.batch.rows(); }
  };

  /// With several ranks, a long chunk is cut in two, so that one part computes while the other is exchanged.
  struct Parts {
    std::array<Part, kLanes> all;
    int count = 1;

    [[nodiscard]] const Part* begin() const { return all.data(); }
    [[nodiscard]] const Part* end() const { return all.data() + count; }
  };

  Parts cut(const Pass& pass);
  void start_residual(const Parts& parts, const kernels::Partials& update, const float* norm_weight);
  /// The op that adds all ranks' `update` to the part's residual, and norms that into Buffers::normed.
  [[nodiscard]] kernels::AddNorm add_norm(const Part& part, const kernels::Partials& update, const float* weight) const;
  [[nodiscard]] kernels::Linear product(const Part& part, const kernels::Weights* weights, kernels::HalfRows x,
                                        const kernels::Weights* next, std::span<std::byte> spare = {}) const;
  /// Waits for the part's exchange, and returns its normed rows.
  kernels::HalfRows await(const Part& part);
  /// The same at the start of a layer, where the pass may be tapped.
  kernels::HalfRows enter(const Part& part, std::ptrdiff_t layer);
  void mix(const AttentionMixer& mixer, int layer, const kernels::Partials& projected, const Pass& pass);
  void mix(const kernels::GdnWeights& mixer, int layer, const kernels::Partials& projected, const Pass& pass);
  /// Waits for the part's exchange, and returns this rank's part of what the MLP adds. The hints are as in Linear.
  kernels::Partials feed_forward(const Mlp& mlp, const Part& part, const kernels::Weights* next,
                                 std::span<std::byte> spare);
  kernels::Partials feed_forward(const Experts& experts, const Part& part, const kernels::Weights* next,
                                 std::span<std::byte> spare);
  /// Finds the cutoffs if the rows need any, and returns the op that sums up this rank's logits.
  kernels::Summarize prepare_summary(const kernels::Partials& logits, const kernels::VocabularyPart& vocabulary,
                                     const Draw& draw);

  kernels::Backend& backend_;
  Collective& collective_;
  const ShardShape& shape_;
  const Shard& shard_;
  const Buffers& buffers_;
};

}  // namespace tandem::worker
