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

class Model {
 public:
  Model(kernels::Backend& backend, Collective& collective, const ShardShape& shape, const Shard& shard,
        const Buffers& buffers, int vocab_size);

  /// This rank's part of each token's embedding, as one plane in Buffers::product; the parts add up to it.
  kernels::Partials embed(const int* tokens, int rows);
  /// Returns each row's hidden state after the final norm, valid until the next pass. With `sum_queries`, the rows'
  /// queries are added to Buffers::query_sums.
  kernels::HalfRows forward(const kernels::Partials& embedded, const kernels::Batch& batch, bool sum_queries = false);
  /// The MTP layer's pass. Each row is a token at its own index, with the hidden state of the token before it.
  kernels::HalfRows forward_mtp(const int* tokens, kernels::HalfRows hidden, const kernels::Batch& batch);
  /// Only replays the batch's committed rows into the recurrent state. Its sequences have no rows of their own.
  void commit(const kernels::Batch& batch);

  void sample(const Draw& draw) { sample_with(shard_.head, draw); }
  void sample_draft(const Draw& draw) { sample_with(shard_.mtp->head, draw); }

 private:
  /// A pass's batch, and the first KV index that it may attend to.
  struct Pass {
    kernels::Batch batch;
    int first_key = 0;
    bool sum_queries = false;
  };

  kernels::HalfRows decode(const Decoder& decoder, kernels::Partials update, const Pass& pass);
  void mix(const AttentionMixer& mixer, int layer, const kernels::Partials& projected, const Pass& pass);
  void mix(const kernels::GdnWeights& mixer, int layer, const kernels::Partials& projected, const Pass& pass);
  void sample_with(const Head& head, const Draw& draw);

  kernels::Partials linear(const kernels::Weights* weights, kernels::HalfRows x, int rows,
                           const kernels::Weights* next = nullptr);
  [[nodiscard]] kernels::NormWeights norm(const float* weight) const;

  kernels::Backend& backend_;
  Collective& collective_;
  const ShardShape& shape_;
  const Shard& shard_;
  const Buffers& buffers_;
  int vocab_size_;
};

}  // namespace tandem::worker
