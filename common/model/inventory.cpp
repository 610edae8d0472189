#include "common/model/inventory.hpp"

namespace tandem {

std::vector<MatrixShape> list_matrices(const ModelConfig& config) {
  const int hidden = config.hidden_size;
  std::vector<MatrixShape> matrices;
  const auto add = [&](const std::string& module, int rows, int columns) {
    matrices.push_back({module + ".weight", rows, columns});
  };
  const auto add_layer = [&](const std::string& prefix, LayerKind kind) {
    if (kind == LayerKind::kAttention) {
      add(prefix + "self_attn.q_proj", 2 * config.query_heads * kHeadDim, hidden);
      add(prefix + "self_attn.k_proj", config.kv_heads * kHeadDim, hidden);
      add(prefix + "self_attn.v_proj", config.kv_heads * kHeadDim, hidden);
      add(prefix + "self_attn.o_proj", hidden, config.query_heads * kHeadDim);
    } else {
      const int values = config.gdn_value_heads * kGdnHeadDim;
      add(prefix + "linear_attn.in_proj_qkv", 2 * config.gdn_key_heads * kGdnHeadDim + values, hidden);
      add(prefix + "linear_attn.in_proj_z", values, hidden);
      add(prefix + "linear_attn.in_proj_a", config.gdn_value_heads, hidden);
      add(prefix + "linear_attn.in_proj_b", config.gdn_value_heads, hidden);
      add(prefix + "linear_attn.out_proj", hidden, values);
    }
    add(prefix + "mlp.gate_proj", config.mlp_size, hidden);
    add(prefix + "mlp.up_proj", config.mlp_size, hidden);
    add(prefix + "mlp.down_proj", hidden, config.mlp_size);
  };

  add("embed_tokens", config.vocab_rows, hidden);
  for (std::size_t i = 0; i < config.layers.size(); ++i)
    add_layer("layers." + std::to_string(i) + ".", config.layers[i]);
  if (!config.tied_embeddings) add("lm_head", config.vocab_rows, hidden);
  if (config.has_mtp) {
    add("mtp.fc", hidden, 2 * hidden);
    add_layer("mtp.layers.0.", LayerKind::kAttention);
  }
  return matrices;
}

}  // namespace tandem
