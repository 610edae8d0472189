#pragma once

#include "common/model/config.hpp"

namespace tandem::worker {

/// The narrowest model that the kernels take. Its layers alternate, from a GDN one.
inline ModelConfig small_config(int layers, int vocab_rows = 32, int max_positions = 1024) {
  ModelConfig config;
  config.hidden_size = config.mlp_size = 256;
  config.vocab_rows = vocab_rows;
  config.query_heads = config.kv_heads = config.gdn_key_heads = 1;
  config.gdn_value_heads = 2;
  config.max_positions = max_positions;
  config.rms_epsilon = 1e-6F;
  config.rope_theta = 1e7F;
  for (int i = 0; i < layers; ++i) config.layers.push_back(i % 2 == 0 ? LayerKind::kGdn : LayerKind::kAttention);
  return config;
}

}  // namespace tandem::worker
