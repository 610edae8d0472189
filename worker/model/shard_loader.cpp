#include "worker/model/shard_loader.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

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
  shard.decoder.final_norm = whole("norm.weight", hidden_);
  shard.head.table =
      model.tied_embeddings ? shard.embedding : stack(WeightRole::kTable, {{"lm_head.weight", {shape_.table_rows}}});
  shard.head.vocabulary = {.count = std::clamp(shape_.vocab_size - shape_.first_token(), 0, shape_.table_rows),
                           .first_token = shape_.first_token()};
  shard.store = release();
  return shard;
}

Layer ShardLoader::layer(const std::string& prefix, LayerKind kind) {
  Layer layer;
  layer.input_norm = whole(prefix + "input_layernorm.weight", hidden_);
  if (kind == LayerKind::kAttention) {
    attention(prefix + "self_attn.", layer);
  } else {
    gdn(prefix + "linear_attn.", layer);
  }
  layer.mlp_norm = whole(prefix + "post_attention_layernorm.weight", hidden_);
  mlp(prefix + "mlp.", layer);
  return layer;
}

const kernels::Weights* ShardLoader::embedding() {
  MatrixPart table = part({"embed_tokens.weight", {shape_.table_rows}});
  if (!table.stored.input.columns.empty()) {
    throw Error("the embedding's columns are stored in another order; use another quantization of the model");
  }
  return matrix({WeightRole::kTable, {std::move(table)}, {{0, hidden_}}});
}

/// Channels may go to the ranks in any order. In that of the last matrix's columns, its input needs no reordering.
void ShardLoader::mlp(const std::string& prefix, Layer& layer) {
  const int size = shape_.model.mlp_size;
  StoredMatrix down = file_->matrix(prefix + "down_proj.weight", hidden_, size);
  std::vector<int> channels = own_run(shape_.mlp_size);
  if (!down.input.columns.empty()) {
    for (int& channel : channels) channel = down.input.columns[channel];
  }
  layer.gate_up = matrix({WeightRole::kGated,
                          {{file_->matrix(prefix + "gate_proj.weight", size, hidden_), channels},
                           {file_->matrix(prefix + "up_proj.weight", size, hidden_), channels}},
                          {{0, hidden_}}});
  layer.down = matrix(share_of_columns(std::move(down), channels));
}

void ShardLoader::attention(const std::string& prefix, Layer& layer) {
  const int queries = shape_.query_heads * kHeadDim;
  const int keys = shape_.kv_heads * kHeadDim;
  layer.mixer_in = stack(WeightRole::kProjection, {{prefix + "q_proj.weight", {2 * queries}},
                                                   {prefix + "k_proj.weight", {keys}},
                                                   {prefix + "v_proj.weight", {keys}}});
  layer.mixer = AttentionMixer{whole(prefix + "q_norm.weight", kHeadDim), whole(prefix + "k_norm.weight", kHeadDim)};
  layer.state_index = attention_layers_++;
  layer.mixer_out = column_share(prefix + "o_proj.weight", queries);
}

void ShardLoader::gdn(const std::string& prefix, Layer& layer) {
  const int heads = shape_.value_heads;
  const int keys = shape_.key_heads * kGdnHeadDim;
  const int values = heads * kGdnHeadDim;
  layer.mixer_in = stack(WeightRole::kProjection, {{prefix + "in_proj_qkv.weight", {keys, keys, values}},
                                                   {prefix + "in_proj_z.weight", {values}},
                                                   {prefix + "in_proj_a.weight", {heads}},
                                                   {prefix + "in_proj_b.weight", {heads}}});
  std::vector<int> out_heads;
  layer.mixer_out = gdn_output(prefix + "out_proj.weight", out_heads);
  layer.mixer = kernels::GdnWeights{
      .conv = value_share({prefix + "conv1d.weight", {keys * kConvTaps, keys * kConvTaps, values * kConvTaps}}),
      .a_log = value_share({prefix + "A_log", {heads}}),
      .dt_bias = value_share({prefix + "dt_bias", {heads}}),
      .norm = whole(prefix + "norm.weight", kGdnHeadDim),
      .out_heads = upload(out_heads)};
  layer.state_index = gdn_layers_++;
}

/// Takes the columns of this rank's value heads in their stored order, and says in `out_heads` where each one went.
const kernels::Weights* ShardLoader::gdn_output(const std::string& name, std::vector<int>& out_heads) {
  StoredMatrix stored = file_->matrix(name, hidden_, shape_.model.gdn_value_heads * kGdnHeadDim);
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

/// The indices that this rank takes, out of `total(cut)`.
std::vector<int> ShardLoader::indices(const RowCut& cut) const {
  std::vector<int> result;
  int first = 0;
  for (const int block : cut.blocks) {
    for (int i = 0; i < block; ++i) result.push_back(first + shape_.rank * block + i);
    first += shape_.ranks * block;
  }
  return result;
}

int ShardLoader::total(const RowCut& cut) const {
  return shape_.ranks * std::reduce(cut.blocks.begin(), cut.blocks.end());
}

/// This rank's rows of a matrix that reads the hidden state.
MatrixPart ShardLoader::part(const RowCut& cut) const {
  return {file_->matrix(cut.name, total(cut), hidden_), indices(cut)};
}

const kernels::Weights* ShardLoader::stack(WeightRole role, const std::vector<RowCut>& cuts) {
  MatrixShare share{role, {}, {{0, hidden_}}};
  for (const RowCut& cut : cuts) share.parts.push_back(part(cut));
  return matrix(share);
}

const kernels::Weights* ShardLoader::column_share(const std::string& name, int count) {
  return matrix(share_of_columns(file_->matrix(name, hidden_, count * shape_.ranks), own_run(count)));
}

const float* ShardLoader::value_share(const RowCut& cut) {
  const std::vector<float> all = file_->values(cut.name, total(cut));
  std::vector<float> mine;
  for (const int index : indices(cut)) mine.push_back(all[index]);
  return upload(mine);
}

const kernels::Weights* ShardLoader::matrix(const MatrixShare& share) {
  const kernels::WeightSource source = on_loaded_ ? share.source(file_) : share.outline();
  bytes_.matrices += backend_.weight_bytes(source);
  bytes_.scratch = std::max(bytes_.scratch, backend_.weight_scratch_bytes(source));
  if (!on_loaded_) return nullptr;
  store_.matrices.push_back(backend_.load(source));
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
