// One rank's share of the model. Heads, MLP width and vocabulary are cut evenly; norms are replicated.
#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "common/model/config.hpp"
#include "kernels/backend.hpp"

namespace tandem::worker {

/// One rank's part of `total`. Throws Error, which calls it `what`, unless that is a multiple of `multiple`.
int split_evenly(int total, int ranks, int multiple, const char* what);

struct ShardShape {
  /// Throws Error if the model cannot be cut into `ranks` parts.
  ShardShape(const ModelConfig& config, int rank, int ranks, int vocab_size, int drafter_layers, float yarn_factor);

  ModelConfig model;  ///< With the positions that YaRN gives it.
  kernels::Rope rope;
  int rank;
  int ranks;
  int vocab_size;  ///< Ids from here on are padding.

  // On this rank:
  int query_heads;
  int kv_heads;
  int key_heads;
  int value_heads;
  int mlp_size;
  int table_rows;

  int gdn_layers;
  int attention_layers;
  int kv_layers;            ///< In a page: the model's attention layers, then the drafter's.
  int drafter_outputs = 0;  ///< Of the widest product that the drafter leaves in the model's buffer.

  /// Throws Error if the kernels cannot take chunks of so many tokens.
  void check_chunk(int tokens) const;

  [[nodiscard]] int attention_columns() const { return 2 * (query_heads + kv_heads) * kHeadDim; }
  [[nodiscard]] int gdn_columns() const { return 2 * (key_heads + value_heads) * kGdnHeadDim + 2 * value_heads; }
  [[nodiscard]] std::size_t recurrent_bytes() const { return sizeof(kernels::GdnHeadState) * gdn_layers * value_heads; }
  [[nodiscard]] int first_token() const { return rank * table_rows; }
};

struct AttentionMixer {
  const float* query_norm = nullptr;
  const float* key_norm = nullptr;
};

struct Mlp {
  const kernels::Weights* gate_up = nullptr;
  const kernels::Weights* down = nullptr;

  [[nodiscard]] const kernels::Weights* first() const { return gate_up; }
};

/// Every expert is cut as an MLP is. All ranks have the whole router, and so choose alike without a message.
struct Experts {
  const kernels::Weights* router = nullptr;  ///< Its last row is the shared expert's.
  const kernels::Weights* gate = nullptr;    ///< Null if its rows lie between those of `up`.
  const kernels::Weights* up = nullptr;
  const kernels::Weights* down = nullptr;

  [[nodiscard]] const kernels::Weights* first() const { return router; }
};

struct Layer {
  const float* input_norm = nullptr;
  const kernels::Weights* mixer_in = nullptr;
  std::variant<AttentionMixer, kernels::GdnWeights> mixer;
  int state_index = 0;  ///< Among the layers of its kind, which is where its KV or recurrent state lies.
  const kernels::Weights* mixer_out = nullptr;
  const float* mlp_norm = nullptr;
  std::variant<Mlp, Experts> mlp;
};

struct Decoder {
  std::vector<Layer> layers;
  const float* final_norm = nullptr;
};

struct Head {
  const kernels::Weights* table = nullptr;
  kernels::VocabularyPart vocabulary;
};

/// Owns the memory that the pointers of the structs above point to.
struct WeightStore {
  std::vector<std::unique_ptr<kernels::Weights>> matrices;
  std::vector<kernels::Memory> vectors;
};

struct Shard {
  const kernels::Weights* embedding = nullptr;
  Decoder decoder;
  Head head;
  WeightStore store;
};

}  // namespace tandem::worker
