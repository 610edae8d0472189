#include "common/model/quantized_model.hpp"

#include <cstring>

#include "common/limits.hpp"
#include "common/model/rows.hpp"
#include "common/quant/quantize.hpp"

namespace tandem {
namespace {

class QuantizedModel final : public ModelFile {
 public:
  QuantizedModel(std::unique_ptr<ModelFile> file, int bits) : file_(std::move(file)), bits_(bits) {}

  [[nodiscard]] const ModelConfig& config() const override { return file_->config(); }
  [[nodiscard]] std::string name() const override { return file_->name(); }
  [[nodiscard]] TextAssets text_assets() const override { return file_->text_assets(); }
  [[nodiscard]] std::vector<float> values(const std::string& name, int count) const override {
    return file_->values(name, count);
  }

  [[nodiscard]] StoredMatrix matrix(const std::string& name, int rows, int columns) const override {
    StoredMatrix floats = file_->matrix(name, rows, columns);
    StoredMatrix blocks = floats;
    blocks.type = quantized_type(config(), name, floats, bits_);
    if (blocks.type == floats.type) return floats;
    blocks.data = nullptr;
    blocks.sources = sources_of(floats);
    blocks.source_type = floats.type_name();
    floats.row_order.clear();  // A writer takes stored rows.
    blocks.writer = [floats = std::move(floats), type = blocks.type](int row, int first, int count, std::byte* out) {
      // Q8_0's blocks are shorter than what the quantizer takes, so the last ones may be padding.
      std::vector<std::byte> bytes(stored_bytes(floats.type, round_up(count, kQuantizeMultiple)));
      std::vector<float> values(round_up(count, kQuantizeMultiple));
      floats.copy_blocks(row, first, count, bytes.data());
      decode_blocks(floats.type, bytes.data(), values);
      quantize_blocks(type, values, bytes.data());
      std::memcpy(out, bytes.data(), stored_bytes(type, count));
    };
    return blocks;
  }

 private:
  std::unique_ptr<ModelFile> file_;
  int bits_;
};

}  // namespace

BlockType quantized_type(const ModelConfig& config, const std::string& name, const StoredMatrix& matrix, int bits) {
  // The GDN gates are tiny, and their errors last as long as the state does.
  const bool is_gate = name.ends_with("in_proj_a.weight") || name.ends_with("in_proj_b.weight");
  // So are the routers, and an error there can choose another expert.
  const bool is_router = name.ends_with("mlp.gate.weight") || name.ends_with("shared_expert_gate.weight");
  const bool is_float = block_info(matrix.type).values == 1;
  if (bits == 0 || !is_float || is_gate || is_router || matrix.columns % kQuantizeMultiple != 0) return matrix.type;
  if (bits == 8) return BlockType::kQ8_0;
  const bool is_head = name == (config.tied_embeddings ? "embed_tokens.weight" : "lm_head.weight");
  return bits == 6 || is_head ? BlockType::kQ6_K : BlockType::kQ4_K;
}

std::unique_ptr<ModelFile> quantize_model(std::unique_ptr<ModelFile> file, int bits) {
  return bits == 0 ? std::move(file) : std::make_unique<QuantizedModel>(std::move(file), bits);
}

}  // namespace tandem
