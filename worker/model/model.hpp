// The forward pass, written once for every backend. It only queues ops: nothing here waits, allocates or branches on
// data, so any sequence of calls can be recorded as a graph.
#pragma once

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

/// The rows of one pass through some layers.
struct Pass {
  kernels::Batch batch;
  int first_key = 0;         ///< The first KV index that they attend to.
  bool sum_queries = false;  ///< Whether their queries are added to Buffers::query_sums.
};

class Model {
 public:
  Model(kernels::Backend& backend, Collective& collective, const ShardShape& shape, const Shard& shard,
        const Buffers& buffers);

  /// This rank's part of each token's embedding, as one plane in Buffers::product; the parts add up to it.
  kernels::Partials embed(const int* tokens, int rows);
  /// Sums the ranks' parts of the tokens' embeddings, and norms them.
  void embed_and_norm(const int* tokens, int rows, const float* norm_weight, kernels::HalfRows out);
  /// Returns each row's hidden state after the final norm, valid until the next pass.
  kernels::HalfRows run_layers(const Decoder& decoder, kernels::Partials update, const Pass& pass);
  /// Only replays the batch's committed rows into the recurrent state. Its sequences have no rows of their own.
  void commit(const kernels::Batch& batch);
  void sample(const Head& head, const Draw& draw);

  kernels::Partials linear(const kernels::Weights* weights, kernels::HalfRows x, int rows,
                           const kernels::Weights* next = nullptr);
  [[nodiscard]] kernels::NormWeights norm(const float* weight) const;

 private:
  void mix(const AttentionMixer& mixer, int layer, const kernels::Partials& projected, const Pass& pass);
  void mix(const kernels::GdnWeights& mixer, int layer, const kernels::Partials& projected, const Pass& pass);

  kernels::Backend& backend_;
  Collective& collective_;
  const ShardShape& shape_;
  const Shard& shard_;
  const Buffers& buffers_;
};

}  // namespace tandem::worker
