#include "worker/model/shard_loader.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/error.hpp"

namespace tandem::worker {

using kernels::WeightRole;

Shard ShardLoader::model() {
  Shard shard;
  const ModelConfig& model = shape_.model;
  shard.embedding = embedding();
  for (std::size_t i = 0; i < model.layers.size(); ++i) {
    shard.decoder.layers.push_back(layer(fmt::format("layers.{}.", i), model.layers[i]));
  }
  shard.decoder.final_norm = own_values("norm.weight");
  shard.head.table = model.tied_embeddings ? shard.embedding : stack(WeightRole::kTable, "", {"lm_head.weight"});
  shard.head.vocabulary = {.count = std::clamp(shape_.vocab_size - shape_.first_token(), 0, shape_.table_rows),
                           .first_token = shape_.first_token()};
  shard.store = release();
  return shard;
}

Layer ShardLoader::layer(const std::string& prefix, LayerKind kind) {
  Layer layer;
  layer.input_norm = own_values(prefix + "input_layernorm.weight");
  if (kind == LayerKind::kAttention) {
    attention(prefix + "self_attn.", layer);
  } else {
    gdn(prefix + "linear_attn.", layer);
  }
  layer.mlp_norm = own_values(prefix + "post_attention_layernorm.weight");
  if (shape_.model.experts.count > 0) {
    layer.mlp = experts(prefix + "mlp.");
  } else {
    layer.mlp = mlp(prefix + "mlp.");
  }
  return layer;
}

const kernels::Weights* ShardLoader::embedding() {
  MatrixPart table{read_matrix("embed_tokens.weight"), own_indices("embed_tokens.weight")};
  if (!table.stored.input.columns.empty()) {
    throw Error("the embedding's columns are stored in another order; use another quantization of the model");
  }
  MatrixShare share{WeightRole::kTable, {std::move(table)}, {{0, hidden_}}};
  share.only_looked_up = !shape_.model.tied_embeddings;
  return matrix(std::move(share));
}

/// Channels may go to the ranks in any order. In that of the last matrix's columns, its input needs no reordering.
std::vector<int> ShardLoader::own_channels(const std::string& prefix, const StoredMatrix& down) const {
  std::vector<int> channels = own_indices(prefix + "down_proj.weight");
  if (!down.input.columns.empty()) {
    for (int& channel : channels) channel = down.input.columns[channel];
  }
  return channels;
}

Mlp ShardLoader::mlp(const std::string& prefix) {
  StoredMatrix down = read_matrix(prefix + "down_proj.weight");
  const std::vector<int> channels = own_channels(prefix, down);
  const kernels::Weights* gate_up = matrix(
      {WeightRole::kGated,
       {{read_matrix(prefix + "gate_proj.weight"), channels}, {read_matrix(prefix + "up_proj.weight"), channels}},
       {{0, hidden_}}});
  return {gate_up, matrix(share_of_columns(std::move(down), channels))};
}

Experts ShardLoader::experts(const std::string& prefix) {
  const ExpertConfig& config = shape_.model.experts;
  MatrixShare gate{WeightRole::kExperts, {}, {{0, hidden_}}, config.count + 1};
  MatrixShare up = gate;
  MatrixShare down = gate;
  int grain = 1;  // The experts' columns must be cut alike.
  for (int id = 0; id <= config.count; ++id) {
    const std::string expert = prefix + expert_prefix(config, id);
    const StoredMatrix& last = down.parts.emplace_back(MatrixPart{read_matrix(expert + "down_proj.weight"), {}}).stored;
    const std::vector<int> channels = own_channels(expert, last);
    gate.parts.push_back({read_matrix(expert + "gate_proj.weight"), channels});
    up.parts.push_back({read_matrix(expert + "up_proj.weight"), channels});
    grain = std::max(grain, last.input.hadamard_size);
  }
  for (int id = 0; id <= config.count; ++id) {
    MatrixShare own = share_of_columns(std::move(down.parts[id].stored), up.parts[id].rows, grain);
    down.parts[id] = std::move(own.parts.front());
    down.runs = std::move(own.runs);
  }

  const auto are_alike = [](const MatrixPart& a, const MatrixPart& b) {
    return a.stored.type == b.stored.type && a.stored.input == b.stored.input;
  };
  if (!std::ranges::equal(gate.parts, up.parts, are_alike))
    return {router(prefix), matrix(gate), matrix(up), matrix(down)};
  std::ranges::move(up.parts, std::back_inserter(gate.parts));
  gate.alternates = true;
  return {router(prefix), nullptr, matrix(gate), matrix(down)};
}

const kernels::Weights* ShardLoader::router(const std::string& prefix) {
  MatrixShare share{WeightRole::kProjection, {}, {{0, hidden_}}};
  for (const char* name : {"gate.weight", "shared_expert_gate.weight"}) {
    const TensorSpec& tensor = table_.at(prefix + name);
    share.parts.push_back({file_->matrix(tensor.name, tensor.rows, tensor.columns), own_indices(tensor.name)});
  }
  return matrix(share);
}

void ShardLoader::attention(const std::string& prefix, Layer& layer) {
  layer.mixer_in = stack(WeightRole::kProjection, prefix, {"q_proj.weight", "k_proj.weight", "v_proj.weight"});
  layer.mixer = AttentionMixer{own_values(prefix + "q_norm.weight"), own_values(prefix + "k_norm.weight")};
  layer.state_index = attention_layers_++;
  layer.mixer_out = own_columns(prefix + "o_proj.weight");
}

void ShardLoader::gdn(const std::string& prefix, Layer& layer) {
  layer.mixer_in = stack(WeightRole::kProjection, prefix,
                         {"in_proj_qkv.weight", "in_proj_z.weight", "in_proj_a.weight", "in_proj_b.weight"});
  std::vector<int> out_heads;
  layer.mixer_out = gdn_output(prefix + "out_proj.weight", out_heads);
  layer.mixer = kernels::GdnWeights{.conv = own_values(prefix + "conv1d.weight"),
                                    .a_log = own_values(prefix + "A_log"),
                                    .dt_bias = own_values(prefix + "dt_bias"),
                                    .norm = own_values(prefix + "norm.weight"),
                                    .out_heads = upload(out_heads)};
  layer.state_index = gdn_layers_++;
}

/// Takes the columns of this rank's value heads in their stored order, and says in `out_heads` where each one went.
const kernels::Weights* ShardLoader::gdn_output(const std::string& name, std::vector<int>& out_heads) {
  StoredMatrix stored = read_matrix(name);
  std::vector<int> inputs;
  out_heads.resize(shape_.value_heads);
  int taken = 0;
  for (int place = 0; place < shape_.model.gdn_value_heads; ++place) {
    const int head = stored.column_heads.empty() ? place : stored.column_heads[place];
    if (head / shape_.value_heads != shape_.rank) continue;
    out_heads[head % shape_.value_heads] = taken++;
    for (int i = 0; i < kGdnHeadDim; ++i) inputs.push_back(place * kGdnHeadDim + i);
  }
  return matrix(share_of_columns(std::move(stored), inputs));
}

StoredMatrix ShardLoader::read_matrix(const std::string& name) const {
  const TensorSpec& tensor = table_.at(name);
  return converter_(file_->matrix(name, tensor.rows, tensor.columns));
}

std::vector<int> ShardLoader::own_indices(const std::string& name) const {
  return table_.at(name).indices_of_rank(shape_.rank, shape_.ranks);
}

const kernels::Weights* ShardLoader::stack(WeightRole role, const std::string& prefix,
                                           std::initializer_list<const char*> names) {
  MatrixShare share{role, {}, {{0, hidden_}}};
  for (const char* name : names) share.parts.push_back({read_matrix(prefix + name), own_indices(prefix + name)});
  return matrix(std::move(share));
}

const kernels::Weights* ShardLoader::own_columns(const std::string& name) {
  return matrix(share_of_columns(read_matrix(name), own_indices(name)));
}

const float* ShardLoader::own_values(const std::string& name) {
  const TensorSpec& tensor = table_.at(name);
  const std::vector<float> all = file_->values(name, tensor.rows * tensor.columns);
  std::vector<float> own;
  for (const int row : own_indices(name)) {
    std::copy_n(all.begin() + std::ptrdiff_t{row} * tensor.columns, tensor.columns, std::back_inserter(own));
  }
  return upload(own);
}

const kernels::Weights* ShardLoader::matrix(MatrixShare share) {
  if (watcher_) watcher_(share);
  const kernels::WeightSource source = on_loaded_ ? share.source(file_) : share.outline();
  if (!share.on_host) bytes_.matrices += backend_.weight_bytes(source);
  bytes_.scratch = std::max(bytes_.scratch, backend_.weight_scratch_bytes(source));
  if (!on_loaded_) return nullptr;
  store_.matrices.push_back(share.on_host ? backend_.load_on_host(source) : backend_.load(source));
  on_loaded_(bytes_);
  return store_.matrices.back().get();
}

const std::byte* ShardLoader::upload_bytes(std::span<const std::byte> bytes) {
  bytes_.vectors += bytes.size();
  if (!on_loaded_) return nullptr;
  std::byte* data = store_.vectors.emplace_back(backend_.allocate(bytes.size())).get();
  backend_.upload(data, bytes.data(), bytes.size());
  return data;
}

}  // namespace tandem::worker
