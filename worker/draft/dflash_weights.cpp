#include "worker/draft/dflash_weights.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "common/quant/quantize.hpp"
#include "worker/draft/draft_head.hpp"

namespace tandem::worker {
namespace {

using kernels::WeightRole;

StoredMatrix scaled(StoredMatrix matrix, float factor) {
  if (matrix.row_scales.empty()) matrix.row_scales.assign(matrix.rows, 1);
  for (float& scale : matrix.row_scales) scale *= factor;
  return matrix;
}

/// With columns of zeros after its own, up to `columns`.
StoredMatrix padded(StoredMatrix matrix, int columns) {
  if (matrix.columns == columns) return matrix;
  StoredMatrix wide{.type = BlockType::kF32, .rows = matrix.rows, .columns = columns};
  wide.writer = [matrix = std::move(matrix), columns](int row, int first, int count, std::byte* out) {
    std::vector<float> values(columns);
    matrix.decode_row(row, std::span(values).first(matrix.columns));
    std::memcpy(out, &values[first], sizeof(float) * count);
  };
  return wide;
}

class Loader {
 public:
  Loader(ShardLoader& loader, const DflashFile& file, const DflashShape& shape, bool as_stored)
      : loader_(loader), file_(file), shape_(shape), as_stored_(as_stored) {}

  DflashWeights load() {
    DflashWeights weights;
    weights.fc = own_columns(read("fc"));
    weights.context_norm = loader_.upload(norm("hidden_norm"));
    std::vector<MatrixPart> context_keys;
    std::vector<float> key_norms;
    for (int index = 0; index < shape_.config.layers; ++index) {
      const std::string prefix = "layers." + std::to_string(index) + ".";
      weights.layers.push_back({attention(prefix), loader_.upload(norm(prefix + "self_attn.q_norm")), mlp(prefix)});
      context_keys.push_back(own_rows(read(prefix + "self_attn.k_proj")));
      context_keys.push_back(own_rows(read(prefix + "self_attn.v_proj")));
      std::ranges::copy(norm(prefix + "self_attn.k_norm"), std::back_inserter(key_norms));
    }
    weights.context_keys = stack(WeightRole::kProjection, std::move(context_keys));
    weights.key_norms = loader_.upload(key_norms);
    weights.frequencies = loader_.upload(frequencies());
    weights.final_norm = loader_.upload(norm("norm"));
    weights.selector = replicated(WeightRole::kProjection, read("candidate_selector.hidden_projection"));
    weights.predecessors = codebook("candidate_selector.predecessor_codebook");
    weights.successors = codebook("candidate_selector.successor_codebook");
    return weights;
  }

 private:
  DflashSublayer sublayer(const std::string& norm_name, const std::string& convolution) {
    return {.norm = loader_.upload(norm(norm_name)),
            .dynamic_kernel = replicated(WeightRole::kProjection, read(convolution + ".kernel_projection")),
            .base_kernel = loader_.upload(file_.values(convolution + ".base_kernel"))};
  }

  DflashSublayer attention(const std::string& prefix) {
    DflashSublayer weights = sublayer(prefix + "input_layernorm", prefix + "attention_conv");
    const auto own = [&](const char* name) { return own_rows(read(prefix + "self_attn." + name)); };
    weights.in = stack(WeightRole::kProjection, {own("q_proj"), own("k_proj"), own("v_proj")});
    weights.out = own_columns(scaled(read(prefix + "self_attn.o_proj"), kOutputScale));
    return weights;
  }

  DflashSublayer mlp(const std::string& prefix) {
    DflashSublayer weights = sublayer(prefix + "post_attention_layernorm", prefix + "mlp_conv");
    weights.in = stack(WeightRole::kGated, {own_rows(read(prefix + "mlp.gate_proj")),
                                            own_rows(scaled(read(prefix + "mlp.up_proj"), kInnerScale))});
    weights.out = own_columns(scaled(read(prefix + "mlp.down_proj"), kOutputScale / kInnerScale));
    return weights;
  }

  const kernels::Weights* codebook(const std::string& name) {
    return replicated(WeightRole::kTable, rounded(padded(file_.matrix(name), kMaxSelectorRank)));
  }

  [[nodiscard]] std::vector<float> norm(const std::string& name) const {
    std::vector<float> values = file_.values(name);
    for (float& value : values) value -= 1;
    return values;
  }

  [[nodiscard]] std::vector<float> frequencies() const {
    constexpr int kPairs = kDflashHeadDim / 2;
    std::vector<float> values(kPairs);
    for (int i = 0; i < kPairs; ++i) values[i] = 1 / std::pow(shape_.config.rope_theta, static_cast<float>(i) / kPairs);
    return values;
  }

  [[nodiscard]] StoredMatrix rounded(StoredMatrix matrix) const {
    const bool has_eight_bits = stored_bytes(matrix.type, kQuantizeMultiple) >= kQuantizeMultiple;
    return has_eight_bits && !as_stored_ ? in_four_bits(std::move(matrix)) : matrix;
  }

  [[nodiscard]] StoredMatrix read(const std::string& name) const { return rounded(file_.matrix(name)); }

  [[nodiscard]] std::vector<int> own_part(int total) const {
    return integers_from(total / shape_.ranks * loader_.shape().rank, total / shape_.ranks);
  }

  [[nodiscard]] MatrixPart own_rows(StoredMatrix matrix) const {
    std::vector<int> rows = own_part(matrix.rows);
    return {std::move(matrix), std::move(rows)};
  }

  const kernels::Weights* own_columns(StoredMatrix matrix) {
    const std::vector<int> columns = own_part(matrix.columns);
    return loader_.matrix(share_of_columns(std::move(matrix), columns));
  }

  const kernels::Weights* stack(WeightRole role, std::vector<MatrixPart> parts) {
    const int columns = parts.front().stored.columns;
    return loader_.matrix({role, std::move(parts), {{0, columns}}});
  }

  const kernels::Weights* replicated(WeightRole role, const StoredMatrix& matrix) {
    return stack(role, {{matrix, integers_from(0, matrix.rows)}});
  }

  ShardLoader& loader_;
  const DflashFile& file_;
  const DflashShape& shape_;
  bool as_stored_;
};

}  // namespace

DflashShape::DflashShape(DflashConfig whole, int rank, int ranks)
    : config(std::move(whole)),
      ranks(ranks),
      query_heads(split_evenly(config.query_heads, ranks, 1, "drafter's query heads")),
      kv_heads(split_evenly(config.kv_heads, ranks, 1, "drafter's KV heads")),
      mlp_size(split_evenly(config.mlp_size, ranks, 8, "drafter's MLP size")),
      tap_columns(split_evenly(static_cast<int>(config.taps.size()) * config.hidden_size, ranks, 8, "drafter's input")),
      first_tap_column(rank * tap_columns) {}

int DflashShape::widest_product() const {
  return std::max({(query_heads + 2 * kv_heads) * kDflashHeadDim, 2 * config.layers * kv_heads * kDflashHeadDim,
                   2 * mlp_size, kMaxSelectorRank});
}

DflashWeights load_dflash(ShardLoader& loader, const DflashFile& file, const DflashShape& shape, bool as_stored) {
  return Loader(loader, file, shape, as_stored).load();
}

}  // namespace tandem::worker
