#include "common/formats/gguf/model.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "common/error.hpp"
#include "common/formats/checks.hpp"
#include "common/formats/gguf/container.hpp"
#include "common/formats/gguf/layout.hpp"
#include "common/formats/gguf/rotation.hpp"
#include "common/formats/rope_scaling.hpp"

namespace tandem {
namespace {

enum class TokenType : std::uint8_t { kControl = 3, kUserDefined = 4, kUnused = 5 };

bool operator==(int stored, TokenType type) { return stored == static_cast<int>(type); }

/// Whether a token only fills a spare row of the embedding. Ollama marks those as added tokens, named [PAD0] and so on.
bool is_padding_token(int type, std::string_view token) {
  constexpr std::string_view kStart = "[PAD";
  const bool is_numbered = token.starts_with(kStart) && token.ends_with(']') && token.size() > kStart.size() + 1 &&
                           token.find_first_not_of("0123456789", kStart.size()) == token.size() - 1;
  return type == TokenType::kUnused || (type == TokenType::kUserDefined && is_numbered);
}

bool has_experts(const GgufFile& file) { return file.text("general.architecture") == "qwen35moe"; }

/// The model's own keys start with its architecture.
std::string model_key(const GgufFile& file, const std::string& name) {
  return file.text("general.architecture") + "." + name;
}

void check_architecture(const GgufFile& file) {
  if (file.integer_or("split.no", 0) > 0) {
    throw Error(file.path().string() + " is a later part of a split file. Keep the parts' names, as in " +
                "NAME-00002-of-00002.gguf.");
  }
  const std::string architecture = file.text("general.architecture");
  if (architecture == "clip") {
    throw Error(file.path().string() + " is a vision projector (an --mmproj file), not a language model. " +
                "Give the model's own GGUF file.");
  }
  if (architecture != "qwen35" && !has_experts(file)) throw_other_architecture(file.path(), architecture);
}

void read_rope_scaling(const GgufFile& file, ModelConfig& config) {
  const auto key = [&](const std::string& name) { return model_key(file, "rope.scaling." + name); };
  // As llama.cpp reads them, a factor of 0 or 1 scales nothing, and one without a type scales linearly.
  const float factor = file.has(key("factor")) ? file.real(key("factor")) : 1;
  const std::string type = file.has(key("type")) ? file.text(key("type")) : "linear";
  if (type == "none" || ((factor == 0 || factor == 1) && (type == "linear" || type == "yarn"))) return;
  RopeScaling scaling{type, factor, file.integer_or(key("original_context_length"), config.max_positions)};
  for (const auto& [stored, name] : {std::pair{"yarn_attn_factor", "attention_factor"},
                                     {"yarn_beta_fast", "beta_fast"},
                                     {"yarn_beta_slow", "beta_slow"},
                                     {"yarn_ext_factor", "extrapolation_factor"},
                                     {"yarn_log_multiplier", "mscale_all_dim"}}) {
    if (file.has(key(stored))) scaling.constants[name] = file.real(key(stored));
  }
  scaling.constants["truncate"] = file.integer_or(key("yarn_truncate"), 1);
  apply_rope_scaling(file.path(), scaling, config);
}

int layer_count(const GgufFile& file) {
  const int blocks = file.integer(model_key(file, "block_count"));
  const int mtp_blocks = file.integer_or(model_key(file, "nextn_predict_layers"), 0);
  if (mtp_blocks < 0 || blocks <= mtp_blocks) throw_damaged(file.path(), "it has no layers");
  return blocks - mtp_blocks;
}

/// The tensors tell each layer's kind, whichever keys the converter wrote for it.
std::vector<LayerKind> layer_kinds(const GgufFile& file, const GgufTensors& tensors) {
  const int count = layer_count(file);
  std::vector<LayerKind> layers;
  for (int i = 0; i < count; ++i) {
    const std::string block = gguf_block_prefix(i);
    if (!tensors.any_starts_with(block)) {
      if (i == 0 && has_gguf_mtp(tensors, count)) {
        throw Error(file.path().string() + " holds only the MTP layer. Give the model's own GGUF file.");
      }
      throw_unknown_layout(file.path(), "layer " + std::to_string(i) + " is missing");
    }
    const bool is_gdn = tensors.contains(block + "ssm_conv1d.weight") || tensors.contains(block + "ssm_out.weight");
    layers.push_back(is_gdn ? LayerKind::kGdn : LayerKind::kAttention);
  }
  return layers;
}

ModelConfig read_config(const GgufFile& file, const GgufTensors& tensors) {
  const auto size = [&](const std::string& key) { return file.integer(model_key(file, key)); };
  ModelConfig config;
  config.layers = layer_kinds(file, tensors);
  config.hidden_size = size("embedding_length");
  if (has_experts(file)) {
    set_experts(file.path(),
                {size("expert_count"), size("expert_used_count"), size("expert_feed_forward_length"),
                 size("expert_shared_feed_forward_length")},
                config);
  } else {
    config.mlp_size = size("feed_forward_length");
  }
  config.vocab_rows = tensors.rows("token_embd.weight");
  config.query_heads = size("attention.head_count");
  // Ollama states a count for each layer, which is 0 for the recurrent ones.
  for (const int heads : file.integers(model_key(file, "attention.head_count_kv")))
    config.kv_heads = std::max(config.kv_heads, heads);
  config.gdn_key_heads = size("ssm.group_count");
  config.gdn_value_heads = size("ssm.time_step_rank");
  config.max_positions = size("context_length");
  config.rms_epsilon = file.real(model_key(file, "attention.layer_norm_rms_epsilon"));
  config.rope_theta = file.real(model_key(file, "rope.freq_base"));
  config.tied_embeddings = !tensors.contains("output.weight");
  config.has_mtp = has_gguf_mtp(tensors, layer_count(file));
  read_rope_scaling(file, config);
  check_geometry(file.path(), config,
                 {.head_dim = size("attention.key_length"),
                  .rotary_dim = size("rope.dimension_count"),
                  .gdn_key_dim = size("ssm.state_size"),
                  .gdn_value_dim = config.gdn_value_heads > 0 ? size("ssm.inner_size") / config.gdn_value_heads : 0,
                  .conv_taps = size("ssm.conv_kernel")});
  return config;
}

/// Such a file also has copies of the embedding and the head; the model's own serve instead. Returns its rotation.
GgufRotation add_mtp_layer(const std::filesystem::path& path, const GgufFile& model, GgufTensors& tensors) {
  const GgufFile file(first_gguf_part(path));
  check_architecture(file);
  const int layers = layer_count(model);
  const bool fits =
      file.integer_or(model_key(file, "nextn_predict_layers"), 0) > 0 && layer_count(file) == layers &&
      file.integer(model_key(file, "embedding_length")) == model.integer(model_key(model, "embedding_length")) &&
      has_experts(file) == has_experts(model);
  // The model's own MTP layer, if it has one, may be merged or named otherwise, so none of it stays.
  tensors.remove(gguf_block_prefix(layers));
  tensors.remove("mtp.");
  if (fits) file.add_tensors(tensors, gguf_block_prefix(layers));
  if (!has_gguf_mtp(tensors, layers)) {
    throw Error(path.string() + " has no MTP layer for " + model.path().string() +
                ". Use the mtp-*.gguf file of the same model.");
  }
  return GgufRotation(file);
}

class GgufModel final : public ModelFile {
 public:
  GgufModel(const std::filesystem::path& path, const std::filesystem::path& mtp_path) : file_(path), tensors_(path) {
    check_architecture(file_);
    file_.add_tensors(tensors_);
    config_ = read_config(file_, tensors_);
    layout_.emplace(tensors_, config_).check_all_used(path);
    if (mtp_path.empty()) return;
    mtp_rotation_ = add_mtp_layer(mtp_path, file_, tensors_);
    config_.has_mtp = true;
    layout_.emplace(tensors_, config_);
  }

  [[nodiscard]] const ModelConfig& config() const override { return config_; }

  [[nodiscard]] std::string name() const override {
    const std::string stated = file_.has("general.name") ? file_.text("general.name") : "";
    return stated.empty() ? file_.path().stem().string() : stated;
  }

  [[nodiscard]] TextAssets text_assets() const override {
    TextAssets assets;
    assets.tokens = file_.texts("tokenizer.ggml.tokens");
    std::vector<int> types = file_.integers("tokenizer.ggml.token_type");
    if (types.size() != assets.tokens.size())
      throw_damaged(file_.path(), "its tokens and their types differ in number");
    while (!types.empty() && is_padding_token(types.back(), assets.tokens[types.size() - 1])) types.pop_back();
    assets.tokens.resize(types.size());
    for (int id = 0; id < std::ssize(types); ++id) {
      const bool control = types[id] == TokenType::kControl;
      if (control || types[id] == TokenType::kUserDefined) assets.added.push_back({id, control});
    }
    for (const std::string& merge : file_.texts("tokenizer.ggml.merges")) {
      assets.merges.push_back(split_merge(file_.path(), merge));
    }
    for (const char* key :
         {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eos_token_ids", "tokenizer.ggml.eot_token_id"}) {
      if (file_.has(key)) std::ranges::copy(file_.integers(key), std::back_inserter(assets.stop_tokens));
    }
    if (file_.has("tokenizer.chat_template")) assets.chat_template = file_.text("tokenizer.chat_template");
    complete_text_assets(file_.path(), config_, assets);
    return assets;
  }

  [[nodiscard]] StoredMatrix matrix(const std::string& name, int rows, int columns) const override {
    const GgufLocation location = locate(name);
    const GgufName& stored = location.plain;
    const std::pair shape{location.rows_before + rows + location.rows_after, columns};
    StoredMatrix matrix = tensors_.matrix(location.name, shape, location.rows_before, rows);
    const GgufRotation& rotation = name.starts_with("mtp.") ? mtp_rotation_ : rotation_;
    matrix.input = rotation.input_of(location.name, columns);
    if (matrix.input.empty()) matrix.input = rotation.input_of(stored.name, columns);
    const std::string scale = location.scale_name();
    if (tensors_.contains(scale)) {
      const int scales = location.expert >= 0 && tensors_.count(scale) > 1 ? config_.experts.count : 1;
      matrix.row_scales.assign(rows, tensors_.values(scale, scales)[scales > 1 ? location.expert : 0]);
    }
    if (rotation.is_untiled(stored.name) && stored.tiling == Tiling::kColumns) return matrix;
    if (stored.tiling == Tiling::kColumns) {
      matrix.column_heads.resize(config_.gdn_value_heads);
      for (int head = 0; head < config_.gdn_value_heads; ++head) matrix.column_heads[stored_head(head)] = head;
    } else if (stored.tiling != Tiling::kNone) {
      matrix.row_order = stored_order(stored, rows);
    }
    return matrix;
  }

  [[nodiscard]] std::vector<float> values(const std::string& name, int count) const override {
    const GgufLocation location = locate(name);
    const GgufName& stored = location.plain;
    std::vector<float> values = tensors_.values(location.name, count);
    for (float& value : values) {
      if (stored.change == ValueChange::kPlusOne) value -= 1;
      if (stored.change == ValueChange::kNegativeExp) value = std::log(-value);
    }
    if (stored.tiling == Tiling::kNone) return values;
    std::vector<float> untiled;
    untiled.reserve(count);
    for (const int index : stored_order(stored, count)) untiled.push_back(values[index]);
    return untiled;
  }

 private:
  [[nodiscard]] GgufLocation locate(const std::string& name) const {
    GgufLocation location = layout_->locate(name);
    // Only Ollama writes that key.
    const bool is_tiled = file_.integer_or(model_key(file_, "ssm.v_head_reordered"), 1) != 0;
    if (!is_tiled || config_.gdn_value_heads == config_.gdn_key_heads) location.plain.tiling = Tiling::kNone;
    return location;
  }

  [[nodiscard]] int stored_head(int head) const {
    const int group = config_.gdn_value_heads / config_.gdn_key_heads;
    return head % group * config_.gdn_key_heads + head / group;
  }

  /// Where each of a tiled tensor's `count` rows or values is stored. All heads have equally many.
  [[nodiscard]] std::vector<int> stored_order(const GgufName& stored, int count) const {
    const int leading_heads = stored.tiling == Tiling::kRowsAfterQk ? 2 * config_.gdn_key_heads : 0;
    const int heads = leading_heads + config_.gdn_value_heads;
    if (stored.tiling == Tiling::kColumns || count % heads != 0) {
      throw Error("Tensor " + stored.name + " cannot be read as " + std::to_string(count) + " entries by head.");
    }
    const int per_head = count / heads;
    const int start = leading_heads * per_head;
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    for (int i = 0; i < count - start; ++i) {
      order[start + i] = start + stored_head(i / per_head) * per_head + i % per_head;
    }
    return order;
  }

  GgufFile file_;
  GgufTensors tensors_;
  GgufRotation rotation_{file_};
  GgufRotation mtp_rotation_ = rotation_;
  ModelConfig config_;
  std::optional<GgufLayout> layout_;
};

}  // namespace

std::unique_ptr<ModelFile> open_gguf_model(const std::filesystem::path& path, const std::filesystem::path& mtp_path) {
  return std::make_unique<GgufModel>(first_gguf_part(path), mtp_path);
}

}  // namespace tandem
