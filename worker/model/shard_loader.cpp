#include "worker/model/shard_loader.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <span>
#include <string>

#include "common/error.hpp"
#include "worker/draft/draft_head.hpp"
#include "worker/model/matrix_share.hpp"

namespace tandem::worker {

using kernels::WeightRole;

/// One pass over the rank's tensors. It always adds up their sizes, and loads them if it has a progress callback.
class ShardLoader::Walk {
 public:
  Walk(const ShardLoader& loader, const std::function<void(double)>* on_progress)
      : loader_(loader), file_(*loader.file_), shape_(loader.shape_), on_progress_(on_progress) {}

  Shard run() {
    const ModelConfig& model = shape_.model;
    shard_.embedding = embedding();
    for (std::size_t i = 0; i < model.layers.size(); ++i) {
      shard_.decoder.layers.push_back(layer(fmt::format("layers.{}.", i), model.layers[i]));
    }
    shard_.decoder.final_norm = whole("norm.weight", hidden_);
    shard_.head.table =
        model.tied_embeddings ? shard_.embedding : stack(WeightRole::kTable, {{"lm_head.weight", {shape_.table_rows}}});
    shard_.head.vocabulary = {.count = std::clamp(loader_.vocab_size_ - shape_.first_token(), 0, shape_.table_rows),
                              .first_token = shape_.first_token()};
    if (shape_.mtp) shard_.mtp = mtp();
    return std::move(shard_);
  }

  [[nodiscard]] const Sizes& sizes() const { return sizes_; }

 private:
  /// A tensor whose rows are blocks that are each cut among the ranks; `blocks` has one rank's rows of each.
  struct RowCut {
    std::string name;
    std::vector<int> blocks;
  };

  Layer layer(const std::string& prefix, LayerKind kind) {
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

  const kernels::Weights* embedding() {
    MatrixPart table = part({"embed_tokens.weight", {shape_.table_rows}});
    if (!table.stored.input.columns.empty()) {
      throw Error("the embedding's columns are stored in another order; use another quantization of the model");
    }
    return matrix({WeightRole::kTable, {std::move(table)}, {{0, hidden_}}});
  }

  /// Channels may go to the ranks in any order. In that of the last matrix's columns, its input needs no reordering.
  void mlp(const std::string& prefix, Layer& layer) {
    const int size = shape_.model.mlp_size;
    StoredMatrix down = file_.matrix(prefix + "down_proj.weight", hidden_, size);
    std::vector<int> channels = own_run(shape_.mlp_size);
    if (!down.input.columns.empty()) {
      for (int& channel : channels) channel = down.input.columns[channel];
    }
    layer.gate_up = matrix({WeightRole::kGated,
                            {{file_.matrix(prefix + "gate_proj.weight", size, hidden_), channels},
                             {file_.matrix(prefix + "up_proj.weight", size, hidden_), channels}},
                            {{0, hidden_}}});
    layer.down = matrix(share_of_columns(std::move(down), channels));
  }

  void attention(const std::string& prefix, Layer& layer) {
    const int queries = shape_.query_heads * kHeadDim;
    const int keys = shape_.kv_heads * kHeadDim;
    layer.mixer_in = stack(WeightRole::kProjection, {{prefix + "q_proj.weight", {2 * queries}},
                                                     {prefix + "k_proj.weight", {keys}},
                                                     {prefix + "v_proj.weight", {keys}}});
    layer.mixer = AttentionMixer{whole(prefix + "q_norm.weight", kHeadDim), whole(prefix + "k_norm.weight", kHeadDim)};
    layer.state_index = attention_layers_++;
    layer.mixer_out = column_share(prefix + "o_proj.weight", queries);
  }

  void gdn(const std::string& prefix, Layer& layer) {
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
  const kernels::Weights* gdn_output(const std::string& name, std::vector<int>& out_heads) {
    StoredMatrix stored = file_.matrix(name, hidden_, shape_.model.gdn_value_heads * kGdnHeadDim);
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

  Mtp mtp() {
    Mtp mtp;
    mtp.embedding_norm = whole("mtp.pre_fc_norm_embedding.weight", hidden_);
    mtp.hidden_norm = whole("mtp.pre_fc_norm_hidden.weight", hidden_);
    mtp.combine = column_share("mtp.fc.weight", 2 * hidden_ / shape_.ranks);
    mtp.decoder = {{layer("mtp.layers.0.", LayerKind::kAttention)}, whole("mtp.norm.weight", hidden_)};

    const std::vector<int>& all = loader_.draft_vocabulary_;
    const auto bound = [&](int rank) { return all.begin() + std::ssize(all) * rank / shape_.ranks; };
    const std::vector<int> ids(bound(shape_.rank), bound(shape_.rank + 1));
    const char* name = shape_.model.has_draft_head    ? "mtp.draft_head.weight"
                       : shape_.model.tied_embeddings ? "embed_tokens.weight"
                                                      : "lm_head.weight";
    StoredMatrix head = as_draft_head(file_.matrix(name, shape_.model.vocab_rows, hidden_));
    mtp.head.table = matrix({WeightRole::kTable, {{std::move(head), ids}}, {{0, hidden_}}});
    mtp.head.vocabulary = {.count = static_cast<int>(ids.size()), .ids = upload(ids)};
    return mtp;
  }

  /// The indices that this rank takes, out of `total(cut)`.
  [[nodiscard]] std::vector<int> indices(const RowCut& cut) const {
    std::vector<int> result;
    int first = 0;
    for (const int block : cut.blocks) {
      for (int i = 0; i < block; ++i) result.push_back(first + shape_.rank * block + i);
      first += shape_.ranks * block;
    }
    return result;
  }

  [[nodiscard]] int total(const RowCut& cut) const {
    return shape_.ranks * std::reduce(cut.blocks.begin(), cut.blocks.end());
  }

  [[nodiscard]] std::vector<int> own_run(int count) const { return integers_from(shape_.rank * count, count); }

  /// This rank's rows of a matrix that reads the hidden state.
  [[nodiscard]] MatrixPart part(const RowCut& cut) const {
    return {file_.matrix(cut.name, total(cut), hidden_), indices(cut)};
  }

  const kernels::Weights* stack(WeightRole role, const std::vector<RowCut>& cuts) {
    MatrixShare share{role, {}, {{0, hidden_}}};
    for (const RowCut& cut : cuts) share.parts.push_back(part(cut));
    return matrix(share);
  }

  /// This rank's `count` columns of a matrix that writes the hidden state.
  const kernels::Weights* column_share(const std::string& name, int count) {
    return matrix(share_of_columns(file_.matrix(name, hidden_, count * shape_.ranks), own_run(count)));
  }

  const float* whole(const std::string& name, int count) { return upload(file_.values(name, count)); }

  const float* value_share(const RowCut& cut) {
    const std::vector<float> all = file_.values(cut.name, total(cut));
    std::vector<float> mine;
    for (const int index : indices(cut)) mine.push_back(all[index]);
    return upload(mine);
  }

  [[nodiscard]] bool loading() const { return on_progress_ != nullptr; }

  const kernels::Weights* matrix(const MatrixShare& share) {
    const kernels::WeightSource source = loading() ? share.source(loader_.file_) : share.outline();
    sizes_.matrices += backend_.weight_bytes(source);
    sizes_.scratch = std::max(sizes_.scratch, backend_.weight_scratch_bytes(source));
    if (!loading()) return nullptr;
    shard_.matrices.push_back(backend_.load(source));
    (*on_progress_)(static_cast<double>(sizes_.matrices) / static_cast<double>(loader_.sizes_.matrices));
    return shard_.matrices.back().get();
  }

  template <typename T>
  const T* upload(const std::vector<T>& values) {
    const std::size_t bytes = std::span(values).size_bytes();
    sizes_.vectors += bytes;
    if (!loading()) return nullptr;
    std::byte* data = shard_.vectors.emplace_back(backend_.allocate(bytes)).get();
    backend_.upload(data, values.data(), bytes);
    return reinterpret_cast<const T*>(data);
  }

  const ShardLoader& loader_;
  const ModelFile& file_;
  const ShardShape& shape_;
  const std::function<void(double)>* on_progress_;
  kernels::Backend& backend_ = loader_.backend_;
  const int hidden_ = shape_.model.hidden_size;
  Shard shard_;
  Sizes sizes_;
  int attention_layers_ = 0;
  int gdn_layers_ = 0;
};

ShardLoader::ShardLoader(kernels::Backend& backend, std::shared_ptr<const ModelFile> file, int rank, int ranks,
                         int vocab_size, std::vector<int> draft_vocabulary, float yarn_factor)
    : backend_(backend),
      file_(std::move(file)),
      vocab_size_(vocab_size),
      draft_vocabulary_(std::move(draft_vocabulary)),
      shape_(file_->config(), rank, ranks, !draft_vocabulary_.empty(), yarn_factor) {
  if (vocab_size < 1 || vocab_size > shape_.model.vocab_rows) {
    throw Error(
        fmt::format("the tokenizer has {} tokens, but the model's tables have {} rows; they do not belong together",
                    vocab_size, shape_.model.vocab_rows));
  }
  if (shape_.mtp && (std::ssize(draft_vocabulary_) < ranks || !std::ranges::is_sorted(draft_vocabulary_) ||
                     draft_vocabulary_.front() < 0 || draft_vocabulary_.back() >= vocab_size)) {
    throw Error("the draft vocabulary must be ascending token ids, at least one for each rank");
  }
  Walk walk(*this, nullptr);
  walk.run();
  sizes_ = walk.sizes();
}

Shard ShardLoader::load(const std::function<void(double)>& on_progress) const {
  backend_.reserve_weights(sizes_.matrices);
  return Walk(*this, &on_progress).run();
}

}  // namespace tandem::worker
