#include "common/model/inventory.hpp"

#include <algorithm>

#include "common/model/quantized_model.hpp"
#include "common/quant/gpu_bytes.hpp"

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

std::vector<TypeUse> count_types(const ModelFile& file, int quantize_bits, bool with_mtp) {
  std::vector<TypeUse> types;
  for (const auto& [name, rows, columns] : list_matrices(file.config())) {
    if (!with_mtp && name.starts_with("mtp.")) continue;
    const StoredMatrix matrix = file.matrix(name, rows, columns);
    const BlockType loaded = quantized_type(file.config(), name, matrix, quantize_bits);
    auto use = std::ranges::find_if(
        types, [&](const TypeUse& other) { return other.loaded == loaded && other.name == matrix.type_name(); });
    if (use == types.end()) use = types.insert(use, {matrix.type_name(), loaded, loaded != matrix.type});
    ++use->matrices;
    use->weights += std::uint64_t{1} * rows * columns;
    use->file_bytes += matrix.file_bytes();
  }
  std::ranges::stable_sort(types, std::greater(), &TypeUse::weights);
  return types;
}

std::uint64_t loaded_bytes(const std::vector<TypeUse>& types, bool on_cpu) {
  std::uint64_t bytes = 0;
  for (const TypeUse& use : types) bytes += (on_cpu ? stored_bytes : gpu_bytes)(use.loaded, use.weights);
  return bytes;
}

Growth find_growth(const std::vector<TypeUse>& types, bool on_cpu) {
  Growth growth;
  for (const TypeUse& use : types) {
    const std::uint64_t loaded = loaded_bytes({use}, on_cpu);
    if (100 * loaded <= 104 * use.file_bytes) continue;
    growth.bytes += loaded - use.file_bytes;
    growth.types += (growth.types.empty() ? "" : ", ") + use.name;
  }
  return growth;
}

}  // namespace tandem
