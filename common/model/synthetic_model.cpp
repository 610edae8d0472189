#include "common/model/synthetic_model.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <random>

#include "common/error.hpp"
#include "common/half.hpp"
#include "common/model/tensor_table.hpp"

namespace tandem {
namespace {

/// Matrices of one type and width take their rows from one pool. A prime, so that no two heads are alike.
constexpr int kPoolRows = 2053;
constexpr int kAttentionPeriod = 4;

/// Sets the FP16 numbers that scale a block. Any value of its other bytes is valid.
void set_unit(BlockType type, float unit, std::byte* block) {
  const auto store = [block](std::size_t offset, float value) {
    const Half half = to_half(value);
    std::memcpy(block + offset, &half, sizeof(half));
  };
  constexpr float kMeanNibble = 7.5F;
  store(type == BlockType::kQ6_K ? block_info(type).bytes - sizeof(Half) : 0, unit);
  if (type == BlockType::kQ4_K) store(sizeof(Half), kMeanNibble * unit);  // Minimums that centre the weights on 0.
}

/// Rows whose length is about 1, so that a product is as large as its input.
std::vector<std::byte> random_rows(BlockType type, int columns) {
  std::vector<std::byte> rows(kPoolRows * stored_bytes(type, columns));
  std::mt19937_64 random(columns);
  for (std::size_t at = 0; at < rows.size(); at += sizeof(std::uint64_t)) {
    const std::uint64_t bits = random();
    std::memcpy(&rows[at], &bits, std::min(sizeof(bits), rows.size() - at));
  }
  const auto set_units = [&](float unit) {
    for (std::size_t at = 0; at < rows.size(); at += block_info(type).bytes) set_unit(type, unit, &rows[at]);
  };
  set_units(1);
  std::vector<float> first(columns);
  decode_blocks(type, rows.data(), first);
  set_units(1 / std::sqrt(std::inner_product(first.begin(), first.end(), first.begin(), 0.0F)));
  return rows;
}

BlockType type_of(const std::string& name) {
  if (name.starts_with("mtp.")) return BlockType::kQ8_0;
  return name == "lm_head.weight" ? BlockType::kQ6_K : BlockType::kQ4_K;
}

std::mt19937 random_for(const std::string& name) {
  std::seed_seq seed(name.begin(), name.end());
  return std::mt19937(seed);
}

ModelConfig config_of_27b(int layers) {
  ModelConfig config{.hidden_size = 5120,
                     .mlp_size = 17408,
                     .vocab_rows = 248320,
                     .query_heads = 24,
                     .kv_heads = 4,
                     .gdn_key_heads = 16,
                     .gdn_value_heads = 48,
                     .max_positions = 262144,
                     .rms_epsilon = 1e-6F,
                     .rope_theta = 1e7F,
                     .has_mtp = true,
                     .layers = {}};
  for (int after = layers - 1; after >= 0; --after) {
    config.layers.push_back(after % kAttentionPeriod == 0 ? LayerKind::kAttention : LayerKind::kGdn);
  }
  return config;
}

class SyntheticModel final : public ModelFile {
 public:
  explicit SyntheticModel(int layers) : config_(config_of_27b(layers)) {}

  [[nodiscard]] const ModelConfig& config() const override { return config_; }
  [[nodiscard]] std::string name() const override {
    return "synthetic 27B with " + std::to_string(config_.layers.size()) + " layers";
  }

  [[nodiscard]] TextAssets text_assets() const override {
    TextAssets assets;
    for (int id = 0; id < config_.vocab_rows; ++id) assets.tokens.push_back(std::to_string(id));
    return assets;
  }

  [[nodiscard]] StoredMatrix matrix(const std::string& name, int rows, int columns) const override {
    check_size(name, rows, columns);
    const BlockType type = type_of(name);
    std::vector<std::byte>& pool = pools_[{type, columns}];
    if (pool.empty()) pool = random_rows(type, columns);
    std::vector<int> order(rows);
    const int first = static_cast<int>(random_for(name)() % kPoolRows);
    for (int row = 0; row < rows; ++row) order[row] = (first + row) % kPoolRows;
    return {type, rows, columns, pool.data(), std::move(order), {}};
  }

  [[nodiscard]] std::vector<float> values(const std::string& name, int count) const override {
    check_size(name, count, 1);
    float middle = 0;
    if (name.ends_with("linear_attn.norm.weight")) middle = 1;  // The only norm that is not zero-centred.
    if (name.ends_with("A_log")) middle = -3;                   // Heads that remember for some tens of tokens.
    std::uniform_real_distribution<float> distribution(middle - 0.5F, middle + 0.5F);
    std::mt19937 random = random_for(name);
    std::vector<float> values(count);
    for (float& value : values) value = distribution(random);
    return values;
  }

 private:
  void check_size(const std::string& name, std::int64_t rows, int columns) const {
    const TensorSpec& tensor = table_.at(name);
    if (rows * columns != std::int64_t{tensor.rows} * tensor.columns)
      throw Error("Tensor " + name + " has another size.");
  }

  ModelConfig config_;
  TensorTable table_{config_};
  mutable std::map<std::pair<BlockType, int>, std::vector<std::byte>> pools_;  ///< By type and columns.
};

}  // namespace

std::unique_ptr<ModelFile> make_synthetic_model(int layers) { return std::make_unique<SyntheticModel>(layers); }

}  // namespace tandem
