#include "common/model/tensor_table.hpp"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "common/error.hpp"

namespace tandem {
namespace {

TensorSpec norm_weights(std::string name, int size) {
  return {std::move(name), false, size, 1, Split::kReplicated, {size}};
}

/// A column-parallel matrix: each rank computes some of the outputs.
TensorSpec split_rows(std::string name, std::vector<int> sections, int columns) {
  const int rows = std::reduce(sections.begin(), sections.end());
  return {std::move(name), true, rows, columns, Split::kRows, std::move(sections)};
}

/// A row-parallel matrix: each rank has some of the inputs, and an all-reduce adds the ranks' products.
TensorSpec split_columns(std::string name, int rows, int columns) {
  return {std::move(name), true, rows, columns, Split::kColumns, {columns}};
}

/// A small tensor with a row for each head or channel.
TensorSpec split_values(std::string name, std::vector<int> sections, int columns) {
  TensorSpec tensor = split_rows(std::move(name), std::move(sections), columns);
  tensor.is_matrix = false;
  return tensor;
}

std::vector<TensorSpec> attention_tensors(const ModelConfig& config) {
  const int hidden = config.hidden_size;
  const int queries = config.query_heads * kHeadDim;
  const int keys = config.kv_heads * kHeadDim;
  return {split_rows("self_attn.q_proj.weight", {2 * queries}, hidden),  // Each head's query, then its gate.
          split_rows("self_attn.k_proj.weight", {keys}, hidden),
          split_rows("self_attn.v_proj.weight", {keys}, hidden),
          norm_weights("self_attn.q_norm.weight", kHeadDim),
          norm_weights("self_attn.k_norm.weight", kHeadDim),
          split_columns("self_attn.o_proj.weight", hidden, queries)};
}

std::vector<TensorSpec> gdn_tensors(const ModelConfig& config) {
  const int hidden = config.hidden_size;
  const int heads = config.gdn_value_heads;
  const int keys = config.gdn_key_heads * kGdnHeadDim;
  const int values = heads * kGdnHeadDim;
  return {split_rows("linear_attn.in_proj_qkv.weight", {keys, keys, values}, hidden),
          split_rows("linear_attn.in_proj_z.weight", {values}, hidden),
          split_rows("linear_attn.in_proj_a.weight", {heads}, hidden),
          split_rows("linear_attn.in_proj_b.weight", {heads}, hidden),
          split_values("linear_attn.conv1d.weight", {keys, keys, values}, kConvTaps),
          split_values("linear_attn.A_log", {heads}, 1),
          split_values("linear_attn.dt_bias", {heads}, 1),
          norm_weights("linear_attn.norm.weight", kGdnHeadDim),
          split_columns("linear_attn.out_proj.weight", hidden, values)};
}

void add_layer_tensors(std::vector<TensorSpec>& tensors, const ModelConfig& config, const std::string& prefix,
                       LayerKind kind) {
  const int hidden = config.hidden_size;
  const auto add = [&](TensorSpec tensor) { tensors.emplace_back(std::move(tensor)).name.insert(0, prefix); };
  add(norm_weights("input_layernorm.weight", hidden));
  std::ranges::for_each(kind == LayerKind::kAttention ? attention_tensors(config) : gdn_tensors(config), add);
  add(norm_weights("post_attention_layernorm.weight", hidden));
  const auto add_mlp = [&](const std::string& mlp) {
    add(split_rows(mlp + "gate_proj.weight", {config.mlp_size}, hidden));
    add(split_rows(mlp + "up_proj.weight", {config.mlp_size}, hidden));
    add(split_columns(mlp + "down_proj.weight", hidden, config.mlp_size));
  };
  const int experts = config.experts.count;
  if (experts == 0) return add_mlp("mlp.");
  add({"mlp.gate.weight", true, experts, hidden, Split::kReplicated, {experts}});
  add({"mlp.shared_expert_gate.weight", true, 1, hidden, Split::kReplicated, {1}});
  for (int id = 0; id <= experts; ++id) add_mlp("mlp." + expert_prefix(config.experts, id));
}

}  // namespace

std::string expert_prefix(const ExpertConfig& experts, int id) {
  return id == experts.count ? "shared_expert." : "experts." + std::to_string(id) + ".";
}

std::optional<ExpertName> parse_expert_name(std::string_view name) {
  constexpr std::string_view kExperts = "mlp.experts.";
  const std::size_t found = name.find(kExperts);
  if (found == std::string_view::npos) return std::nullopt;
  const std::size_t digits = found + kExperts.size();
  const char* const end = name.data() + name.size();
  int id = 0;
  const auto [rest, error] = std::from_chars(name.data() + digits, end, id);
  if (error != std::errc() || rest == end) return std::nullopt;
  return ExpertName{id, std::string(name.substr(0, digits)).append(rest + 1, end)};
}

std::vector<int> TensorSpec::indices_of_rank(int rank, int ranks) const {
  if (split == Split::kReplicated) {
    rank = 0;
    ranks = 1;
  }
  std::vector<int> indices;
  int first = 0;
  for (const int section : sections) {
    const int count = section / ranks;
    for (int i = 0; i < count; ++i) indices.push_back(first + rank * count + i);
    first += section;
  }
  return indices;
}

TensorTable::TensorTable(const ModelConfig& config) {
  const int hidden = config.hidden_size;
  tensors_.push_back(split_rows("embed_tokens.weight", {config.vocab_rows}, hidden));
  for (std::size_t i = 0; i < config.layers.size(); ++i) {
    add_layer_tensors(tensors_, config, "layers." + std::to_string(i) + ".", config.layers[i]);
  }
  tensors_.push_back(norm_weights("norm.weight", hidden));
  if (!config.tied_embeddings) tensors_.push_back(split_rows("lm_head.weight", {config.vocab_rows}, hidden));
  if (config.has_mtp) {
    tensors_.push_back(norm_weights("mtp.pre_fc_norm_embedding.weight", hidden));
    tensors_.push_back(norm_weights("mtp.pre_fc_norm_hidden.weight", hidden));
    tensors_.push_back(split_columns("mtp.fc.weight", hidden, 2 * hidden));
    add_layer_tensors(tensors_, config, "mtp.layers.0.", LayerKind::kAttention);
    tensors_.push_back(norm_weights("mtp.norm.weight", hidden));
  }
  by_name_.resize(tensors_.size());
  std::iota(by_name_.begin(), by_name_.end(), 0);
  std::ranges::sort(by_name_, {}, [this](int index) -> std::string_view { return tensors_[index].name; });
}

const TensorSpec& TensorTable::at(std::string_view name) const {
  const auto name_of = [this](int index) -> std::string_view { return tensors_[index].name; };
  const auto found = std::ranges::lower_bound(by_name_, name, {}, name_of);
  if (found == by_name_.end() || name_of(*found) != name)
    throw Error("The model has no tensor " + std::string(name) + ".");
  return tensors_[*found];
}

}  // namespace tandem
