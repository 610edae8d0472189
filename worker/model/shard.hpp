// One rank's share of the model. Heads, MLP width and vocabulary are cut evenly; norms are replicated.
#pragma once

#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "common/model/config.hpp"
#include "kernels/backend.hpp"

namespace tandem::worker {

struct ShardShape {
  /// Throws Error if the model cannot be cut into `ranks` parts.
  ShardShape(const ModelConfig& config, int rank, int ranks, bool mtp, float yarn_factor);

  ModelConfig model;  ///< With the positions that YaRN gives it.
  kernels::Rope rope;
  int rank;
  int ranks;
  bool mtp;  ///< The MTP layer is loaded.

  // On this rank:
  int query_heads;
  int kv_heads;
  int key_heads;
  int value_heads;
  int mlp_size;
  int table_rows;

  int gdn_layers;
  int attention_layers;  ///< The MTP layer is the last of them.

  [[nodiscard]] int attention_columns() const { return 2 * (query_heads + kv_heads) * kHeadDim; }
  [[nodiscard]] int gdn_columns() const { return 2 * (key_heads + value_heads) * kGdnHeadDim + 2 * value_heads; }
  [[nodiscard]] int first_token() const { return rank * table_rows; }
};

struct AttentionMixer {
  const float* query_norm = nullptr;
  const float* key_norm = nullptr;
};

struct Layer {
  const float* input_norm = nullptr;
  const kernels::Weights* mixer_in = nullptr;
  std::variant<AttentionMixer, kernels::GdnWeights> mixer;
  int state_index = 0;  ///< Among the layers of its kind, which is where its KV or recurrent state lies.
  const kernels::Weights* mixer_out = nullptr;
  const float* mlp_norm = nullptr;
  const kernels::Weights* gate_up = nullptr;
  const kernels::Weights* down = nullptr;
};

struct Decoder {
  std::vector<Layer> layers;
  const float* final_norm = nullptr;
};

struct Head {
  const kernels::Weights* table = nullptr;
  kernels::VocabularyPart vocabulary;
};

struct Mtp {
  const float* embedding_norm = nullptr;
  const float* hidden_norm = nullptr;
  const kernels::Weights* combine = nullptr;  ///< This rank's columns of the product with [embedding, hidden state].
  Decoder decoder;
  Head head;
};

struct Shard {
  const kernels::Weights* embedding = nullptr;
  Decoder decoder;
  Head head;
  std::optional<Mtp> mtp;

  // What all the pointers above point to.
  std::vector<std::unique_ptr<kernels::Weights>> matrices;
  std::vector<kernels::Memory> vectors;
};

}  // namespace tandem::worker
