#include "common/model/safetensors_model.hpp"

#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "common/error.hpp"
#include "common/model/checks.hpp"
#include "common/model/tensor_table.hpp"

namespace tandem {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// Calls `use` with the parsed text, so that a missing or mistyped field is reported with the file's name.
template <typename Use>
void use_json(const fs::path& path, std::string_view text, const Use& use) {
  try {
    use(json::parse(text));
  } catch (const json::exception& error) {
    throw_damaged(path, error.what());
  }
}

template <typename Use>
void use_json_file(const fs::path& path, const Use& use) {
  use_json(path, MappedFile(path).text(), use);
}

template <typename Use>
void use_json_file_if_present(const fs::path& path, const Use& use) {
  if (fs::exists(path)) use_json_file(path, use);
}

/// The member `key`, or null.
const json& member(const json& object, const char* key) {
  static const json kNull;
  const auto found = object.find(key);
  return found != object.end() ? *found : kNull;
}

/// Multimodal checkpoints nest the language model's settings; text-only ones do not.
const json& text_config(const json& root) { return root.contains("text_config") ? root.at("text_config") : root; }

[[noreturn]] void throw_quantized(const fs::path& path, const std::string& evidence) {
  throw Error(path.string() + " is quantized (" + evidence +
              "), but Tandem reads only BF16, F16 and F32 safetensors. Use a GGUF file of this model.");
}

// Tensors

std::set<std::string> shard_names(const fs::path& folder) {
  std::set<std::string> names;
  use_json_file_if_present(folder / "model.safetensors.index.json", [&](const json& index) {
    for (const json& name : index.at("weight_map")) names.insert(name.get<std::string>());
  });
  if (names.empty()) names.insert("model.safetensors");
  for (const std::string& name : names) {
    if (name.find('/') != std::string::npos) throw_damaged(folder, "its index names a file elsewhere, " + name);
    if (!fs::exists(folder / name)) throw Error((folder / name).string() + " is missing. Download the whole model.");
  }
  return names;
}

std::string logical_name(std::string name) {
  // The nesting of these two depends on the program that saved the checkpoint.
  for (const std::string_view prefix : {"model.", "language_model.", "model."}) {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  }
  return name;
}

BlockType block_type(const fs::path& path, const std::string& tensor, const std::string& dtype) {
  for (const BlockType type : {BlockType::kBF16, BlockType::kF16, BlockType::kF32}) {
    if (dtype == block_info(type).name) return type;
  }
  throw_quantized(path, tensor + " is " + dtype);
}

void add_shard(const fs::path& path, TensorTable& tensors) {
  const MappedFile file(path);
  std::uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, file.slice(0, sizeof(header_bytes)).data(), sizeof(header_bytes));
  const std::uint64_t data_offset = sizeof(header_bytes) + file.slice(sizeof(header_bytes), header_bytes).size();

  use_json(path, file.text().substr(sizeof(header_bytes), header_bytes), [&](const json& header) {
    for (const auto& [name, tensor] : header.items()) {
      if (name == "__metadata__") continue;
      const auto begin = tensor.at("data_offsets").at(0).get<std::uint64_t>();
      const auto end = tensor.at("data_offsets").at(1).get<std::uint64_t>();
      const std::uint64_t offset = data_offset + file.slice(data_offset, begin).size();
      const BlockType type = block_type(path, name, tensor.at("dtype").get<std::string>());
      const auto shape = tensor.at("shape").get<std::vector<std::uint64_t>>();
      if (tensors.add(logical_name(name), type, shape, file, offset) != end - begin) {
        throw_damaged(path, "the size of tensor " + name + " does not fit its shape");
      }
    }
  });
}

// Geometry

void check_architecture(const fs::path& folder, const json& root) {
  const std::string type = root.value("model_type", "unknown");
  if (type != "qwen3_5" && type != "qwen3_5_text") throw_other_architecture(folder, type);
  for (const json* config : {&root, &text_config(root)}) {
    const json& quantization = member(*config, "quantization_config");
    if (!quantization.is_null()) throw_quantized(folder, quantization.value("quant_method", "quantization_config"));
  }
  const std::string rope_type = text_config(root).at("rope_parameters").value("rope_type", "default");
  if (rope_type != "default") throw_scaled_rope(folder, rope_type);
}

std::vector<LayerKind> layer_kinds(const fs::path& folder, const json& text) {
  std::vector<LayerKind> layers;
  for (const json& entry : text.at("layer_types")) {
    const auto kind = entry.get<std::string>();
    if (kind != "full_attention" && kind != "linear_attention") throw_other_architecture(folder, kind);
    layers.push_back(kind == "full_attention" ? LayerKind::kAttention : LayerKind::kGdn);
  }
  if (std::ssize(layers) != text.at("num_hidden_layers").get<int>()) {
    throw_damaged(folder, "layer_types and num_hidden_layers disagree");
  }
  return layers;
}

/// Without a tower that Tandem can run, the model still reads text.
VisionConfig read_vision_config(const json& vision) {
  if (!vision.is_object() || vision.value("patch_size", 0) != 16 || vision.value("spatial_merge_size", 0) != 2 ||
      !member(vision, "deepstack_visual_indexes").empty()) {
    return {};
  }
  return {.depth = vision.value("depth", 0),
          .width = vision.value("hidden_size", 0),
          .mlp_size = vision.value("intermediate_size", 0),
          .heads = vision.value("num_heads", 0),
          .positions = vision.value("num_position_embeddings", 0),
          .output_size = vision.value("out_hidden_size", 0)};
}

ModelConfig read_config(const fs::path& folder, const json& root) {
  const json& text = text_config(root);
  const json& rope = text.at("rope_parameters");
  const auto size = [&](const char* key) { return text.at(key).get<int>(); };
  ModelConfig config;
  config.layers = layer_kinds(folder, text);
  config.hidden_size = size("hidden_size");
  config.mlp_size = size("intermediate_size");
  config.vocab_rows = size("vocab_size");
  config.query_heads = size("num_attention_heads");
  config.kv_heads = size("num_key_value_heads");
  config.gdn_key_heads = size("linear_num_key_heads");
  config.gdn_value_heads = size("linear_num_value_heads");
  config.max_positions = size("max_position_embeddings");
  config.rms_epsilon = text.at("rms_norm_eps").get<float>();
  config.rope_theta = rope.at("rope_theta").get<float>();
  config.tied_embeddings = root.value("tie_word_embeddings", text.value("tie_word_embeddings", false));
  config.vision = read_vision_config(member(root, "vision_config"));
  const double rotary_share = rope.value("partial_rotary_factor", text.value("partial_rotary_factor", 0.25));
  check_geometry(folder, config,
                 {.head_dim = size("head_dim"),
                  .rotary_dim = static_cast<int>(std::clamp(rotary_share, 0.0, 1.0) * kHeadDim),
                  .gdn_key_dim = size("linear_key_head_dim"),
                  .gdn_value_dim = size("linear_value_head_dim"),
                  .conv_taps = size("linear_conv_kernel_dim")});
  return config;
}

// Text

/// Gathers TextAssets from the several files that each hold a part of them.
class TextReader {
 public:
  TextReader(const fs::path& folder, const ModelConfig& config) : folder_(folder), vocab_rows_(config.vocab_rows) {
    use_json_file(folder / "tokenizer.json", [&](const json& root) { read_tokenizer(root); });
    use_json_file_if_present(folder / "tokenizer_config.json", [&](const json& root) { read_tokenizer_config(root); });
    use_json_file(folder / "config.json", [&](const json& root) { read_stop_tokens(text_config(root)); });
    use_json_file_if_present(folder / "generation_config.json", [&](const json& root) { read_stop_tokens(root); });
    if (const fs::path path = folder / "chat_template.jinja"; fs::exists(path)) {
      assets_.chat_template = MappedFile(path).text();
    }
    for (const auto& [id, special] : added_) assets_.added.push_back({id, special});
    complete_text_assets(folder, config, assets_);
  }

  TextAssets take() { return std::move(assets_); }

 private:
  void set_token(std::int64_t id, const std::string& spelling) {
    if (id < 0 || id >= vocab_rows_) throw_damaged(folder_, "token " + spelling + " has no embedding row");
    if (id >= std::ssize(assets_.tokens)) assets_.tokens.resize(id + 1);
    assets_.tokens[id] = spelling;
  }

  void add_token(std::int64_t id, const json& token) {
    set_token(id, token.at("content").get<std::string>());
    added_[static_cast<int>(id)] = token.value("special", false);
  }

  void read_tokenizer(const json& root) {
    const json& model = root.at("model");
    for (const auto& [spelling, id] : model.at("vocab").items()) set_token(id.get<std::int64_t>(), spelling);
    for (const json& token : member(root, "added_tokens")) add_token(token.at("id").get<std::int64_t>(), token);
    for (const json& merge : model.at("merges")) {
      assets_.merges.push_back(merge.is_string() ? split_merge(folder_, merge.get<std::string>())
                                                 : merge.get<std::pair<std::string, std::string>>());
    }
  }

  void read_tokenizer_config(const json& root) {
    for (const auto& [id, token] : member(root, "added_tokens_decoder").items()) {
      add_token(json::parse(id).get<std::int64_t>(), token);
    }
    const json& templates = member(root, "chat_template");
    if (templates.is_string()) assets_.chat_template = templates.get<std::string>();
    if (!templates.is_array()) return;
    for (const json& named : templates) {
      if (named.at("name") == "default") assets_.chat_template = named.at("template").get<std::string>();
    }
  }

  /// The field is null, an id or a list of ids, and iteration treats all three alike.
  void read_stop_tokens(const json& config) {
    for (const json& id : member(config, "eos_token_id")) assets_.stop_tokens.push_back(id.get<int>());
  }

  fs::path folder_;
  int vocab_rows_;
  std::map<int, bool> added_;  ///< Whether each is special, by id.
  TextAssets assets_;
};

class SafetensorsModel final : public ModelFile {
 public:
  explicit SafetensorsModel(const fs::path& folder) : folder_(folder), tensors_(folder) {
    use_json_file(folder / "config.json", [&](const json& root) {
      check_architecture(folder, root);
      config_ = read_config(folder, root);
    });
    for (const std::string& shard : shard_names(folder)) add_shard(folder / shard, tensors_);
    if (tensors_.contains("lm_head.weight")) config_.tied_embeddings = false;
    config_.has_mtp = tensors_.contains("mtp.fc.weight");
    if (!tensors_.contains("visual.pos_embed.weight")) config_.vision = {};
  }

  [[nodiscard]] const ModelConfig& config() const override { return config_; }

  /// The folder's name, or the repository's in the hub cache's layout, models--OWNER--NAME/snapshots/COMMIT.
  [[nodiscard]] std::string name() const override {
    const fs::path folder = (fs::absolute(folder_) / "").lexically_normal().parent_path();
    const std::string repository = folder.parent_path().parent_path().filename().string();
    if (repository.starts_with("models--")) return repository.substr(repository.rfind("--") + 2);
    return folder.filename().string();
  }

  [[nodiscard]] TextAssets text_assets() const override { return TextReader(folder_, config_).take(); }

  [[nodiscard]] StoredMatrix matrix(const std::string& name, int rows, int columns) const override {
    return tensors_.matrix(name, rows, columns);
  }

  [[nodiscard]] std::vector<float> values(const std::string& name, int count) const override {
    return tensors_.values(name, count);
  }

 private:
  fs::path folder_;
  TensorTable tensors_;
  ModelConfig config_;
};

}  // namespace

std::unique_ptr<ModelFile> open_safetensors_model(const fs::path& folder) {
  return std::make_unique<SafetensorsModel>(folder);
}

}  // namespace tandem
