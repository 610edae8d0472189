#include "common/model/dflash_file.hpp"

#include <cmath>
#include <utility>

#include "common/quant/random_blocks.hpp"

namespace tandem {
namespace {

class SyntheticDflash final : public DflashFile {
 public:
  using DflashFile::DflashFile;

 private:
  /// Matrices of one width repeat the rows of one pool, whose length is about 1.
  [[nodiscard]] StoredMatrix read_matrix(const std::string& /*name*/, Shape shape) const override {
    constexpr int kPoolRows = 257;
    std::vector<std::byte>& pool = pools_[shape.columns];
    if (pool.empty()) {
      pool = random_blocks(BlockType::kQ4_K, std::size_t{kPoolRows} * shape.columns,
                           [&] { return 1 / std::sqrt(static_cast<float>(shape.columns)); });
    }
    std::vector<int> order(shape.rows);
    for (int row = 0; row < shape.rows; ++row) order[row] = row % kPoolRows;
    return {BlockType::kQ4_K, shape.rows, shape.columns, pool.data(), std::move(order)};
  }

  [[nodiscard]] std::vector<float> read_values(const std::string& /*name*/, int count) const override {
    return std::vector<float>(count, 1);
  }

  mutable std::map<int, std::vector<std::byte>> pools_;
};

}  // namespace

DflashConfig published_dflash(const ModelConfig& target) {
  constexpr int kLayersOfItsTarget = 64;
  DflashConfig config{.hidden_size = target.hidden_size,
                      .vocab_rows = target.vocab_rows,
                      .target_layers = static_cast<int>(target.layers.size()),
                      .taps = {5, 19, 33, 47, 61},
                      .layers = 5,
                      .mlp_size = 17408,
                      .query_heads = 32,
                      .kv_heads = 8,
                      .window = 2048,
                      .conv_group = 16,
                      .selector_rank = 256,
                      .candidates = 16,
                      .mask_token = 248070,
                      .rms_epsilon = 1e-6F,
                      .rope_theta = 1e7F};
  for (int& tap : config.taps) tap = tap * (config.target_layers - 1) / (kLayersOfItsTarget - 1);
  return config;
}

DflashFile::DflashFile(DflashConfig config) : config_(std::move(config)) {
  const int hidden = config_.hidden_size;
  const int queries = config_.query_heads * kDflashHeadDim;
  const int keys = config_.kv_heads * kDflashHeadDim;
  constexpr int kConvRows = 2 * kDflashConvTaps;  // For a sublayer's input, then for its output.
  tensors_ = {{"fc", {hidden, static_cast<int>(config_.taps.size()) * hidden}},
              {"hidden_norm", {1, hidden}},
              {"norm", {1, hidden}},
              {"candidate_selector.hidden_projection", {config_.selector_rank, hidden}},
              {"candidate_selector.predecessor_codebook", {config_.vocab_rows, config_.selector_rank}},
              {"candidate_selector.successor_codebook", {config_.vocab_rows, config_.selector_rank}}};
  const std::map<std::string, Shape> of_layer{
      {"input_layernorm", {1, hidden}},
      {"attention_conv.base_kernel", {kConvRows, hidden}},
      {"attention_conv.kernel_projection", {kConvRows * hidden / config_.conv_group, hidden}},
      {"self_attn.q_proj", {queries, hidden}},
      {"self_attn.k_proj", {keys, hidden}},
      {"self_attn.v_proj", {keys, hidden}},
      {"self_attn.q_norm", {1, kDflashHeadDim}},
      {"self_attn.k_norm", {1, kDflashHeadDim}},
      {"self_attn.o_proj", {hidden, queries}},
      {"post_attention_layernorm", {1, hidden}},
      {"mlp_conv.base_kernel", {kConvRows, hidden}},
      {"mlp_conv.kernel_projection", {kConvRows * hidden / config_.conv_group, hidden}},
      {"mlp.gate_proj", {config_.mlp_size, hidden}},
      {"mlp.up_proj", {config_.mlp_size, hidden}},
      {"mlp.down_proj", {hidden, config_.mlp_size}}};
  for (int layer = 0; layer < config_.layers; ++layer) {
    for (const auto& [name, shape] : of_layer) tensors_["layers." + std::to_string(layer) + "." + name] = shape;
  }
}

std::uint64_t DflashFile::parameters() const {
  std::uint64_t total = 0;
  for (const auto& [name, shape] : tensors_) total += std::uint64_t{1} * shape.rows * shape.columns;
  return total;
}

std::unique_ptr<DflashFile> make_synthetic_dflash(const ModelConfig& target) {
  return std::make_unique<SyntheticDflash>(published_dflash(target));
}

}  // namespace tandem
