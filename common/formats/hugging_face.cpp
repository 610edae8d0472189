#include "common/formats/hugging_face.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "common/byte_order_mark.hpp"
#include "common/error.hpp"
#include "common/formats/checks.hpp"
#include "common/formats/json_fields.hpp"
#include "common/formats/rope_scaling.hpp"
#include "common/os/mapped_file.hpp"

namespace tandem {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// Throws Error if it is of neither architecture.
bool has_experts(const fs::path& model, const json& root) {
  const std::string type = root.value("model_type", "unknown");
  if (type == "qwen3_5_moe" || type == "qwen3_5_moe_text") return true;
  if (type != "qwen3_5" && type != "qwen3_5_text") throw_other_architecture(model, type);
  return false;
}

void read_rope_scaling(const fs::path& model, const json& text, ModelConfig& config) {
  // In transformers, the older `rope_scaling` replaces `rope_parameters`.
  const json& rope = member(text, "rope_scaling").empty() ? text.at("rope_parameters") : text.at("rope_scaling");
  const std::string type = rope.value("rope_type", rope.value("type", "default"));
  if (type == "default" || type == "mrope") return;
  const json& original = member(rope, "original_max_position_embeddings");
  RopeScaling scaling{.type = type, .trained_positions = original.is_null() ? config.max_positions : as_int(original)};
  const json& factor = member(rope, "factor");
  scaling.factor = factor.is_null() ? 1.0 * config.max_positions / scaling.trained_positions : factor.get<double>();
  for (const char* name :
       {"attention_factor", "beta_fast", "beta_slow", "extrapolation_factor", "mscale_all_dim", "truncate"}) {
    const json& value = member(rope, name);
    if (!value.is_null()) scaling.constants[name] = value.is_boolean() ? value.get<bool>() : value.get<double>();
  }
  apply_rope_scaling(model, scaling, config);
}

std::vector<LayerKind> layer_kinds(const fs::path& model, const json& text) {
  std::vector<LayerKind> layers;
  for (const json& entry : text.at("layer_types")) {
    const auto kind = entry.get<std::string>();
    if (kind != "full_attention" && kind != "linear_attention") throw_other_architecture(model, kind);
    layers.push_back(kind == "full_attention" ? LayerKind::kAttention : LayerKind::kGdn);
  }
  if (std::ssize(layers) != as_int(text.at("num_hidden_layers"))) {
    throw_damaged(model, "layer_types and num_hidden_layers disagree");
  }
  return layers;
}

/// Windows adds a byte-order mark and carriage returns, which would make a known template look like another.
std::string plain_text(std::string_view file) {
  std::string text(without_byte_order_mark(file));
  std::erase(text, '\r');
  return text;
}

/// Gathers TextAssets from the several files that each hold a part of them.
class TextReader {
 public:
  TextReader(const fs::path& model, const ModelConfig& config, const FindFile& find)
      : model_(model), vocab_rows_(config.vocab_rows) {
    const auto read = [&](const std::string& name, void (TextReader::*use)(const json&)) {
      const std::optional<std::string> text = find(name);
      if (text) use_json(model / name, *text, std::bind_front(use, this));
      return text.has_value();
    };
    if (!read("tokenizer.json", &TextReader::read_tokenizer)) {
      throw Error(model.string() + " has no tokenizer.json. Download the whole model.");
    }
    read("tokenizer_config.json", &TextReader::read_tokenizer_config);
    read("config.json", &TextReader::read_stop_tokens);
    read("generation_config.json", &TextReader::read_stop_tokens);
    assets_.chat_template = plain_text(find("chat_template.jinja").value_or(assets_.chat_template));
    for (const auto& [id, special] : added_) assets_.added.push_back({id, special});
    complete_text_assets(model, config, assets_);
  }

  TextAssets take() { return std::move(assets_); }

 private:
  void set_token(int id, const std::string& spelling) {
    if (id < 0 || id >= vocab_rows_) throw_damaged(model_, "token " + spelling + " has no embedding row");
    if (id >= std::ssize(assets_.tokens)) assets_.tokens.resize(id + 1);
    assets_.tokens[id] = spelling;
  }

  void add_token(int id, const json& token) {
    set_token(id, token.at("content").get<std::string>());
    added_[id] = token.value("special", false);
  }

  void read_tokenizer(const json& root) {
    const json& model = root.at("model");
    for (const auto& [spelling, id] : model.at("vocab").items()) set_token(as_int(id), spelling);
    for (const json& token : member(root, "added_tokens")) add_token(as_int(token.at("id")), token);
    for (const json& merge : model.at("merges")) {
      assets_.merges.push_back(merge.is_string() ? split_merge(model_, merge.get<std::string>())
                                                 : merge.get<std::pair<std::string, std::string>>());
    }
  }

  void read_tokenizer_config(const json& root) {
    for (const auto& [id, token] : member(root, "added_tokens_decoder").items()) {
      add_token(as_int(json::parse(id)), token);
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
    for (const json& id : member(text_config(config), "eos_token_id")) assets_.stop_tokens.push_back(as_int(id));
  }

  fs::path model_;
  int vocab_rows_;
  std::map<int, bool> added_;  ///< Whether each is special, by id.
  TextAssets assets_;
};

}  // namespace

const json& text_config(const json& root) { return root.contains("text_config") ? root.at("text_config") : root; }

ModelConfig read_model_config(const fs::path& model, const json& root) {
  const bool is_mixture = has_experts(model, root);
  const json& text = text_config(root);
  const json& rope = text.at("rope_parameters");
  const auto size = [&](const char* key) { return as_int(text.at(key)); };
  ModelConfig config;
  config.layers = layer_kinds(model, text);
  config.hidden_size = size("hidden_size");
  if (is_mixture) {
    set_experts(model,
                {size("num_experts"), size("num_experts_per_tok"), size("moe_intermediate_size"),
                 size("shared_expert_intermediate_size")},
                config);
  } else {
    config.mlp_size = size("intermediate_size");
  }
  config.vocab_rows = size("vocab_size");
  config.query_heads = size("num_attention_heads");
  config.kv_heads = size("num_key_value_heads");
  config.gdn_key_heads = size("linear_num_key_heads");
  config.gdn_value_heads = size("linear_num_value_heads");
  config.max_positions = size("max_position_embeddings");
  config.rms_epsilon = text.at("rms_norm_eps").get<float>();
  config.rope_theta = rope.at("rope_theta").get<float>();
  config.tied_embeddings = root.value("tie_word_embeddings", text.value("tie_word_embeddings", false));
  read_rope_scaling(model, text, config);
  const double rotary_fraction = rope.value("partial_rotary_factor", text.value("partial_rotary_factor", 0.25));
  check_geometry(model, config,
                 {.head_dim = size("head_dim"),
                  .rotary_dim = static_cast<int>(std::clamp(rotary_fraction, 0.0, 1.0) * kHeadDim),
                  .gdn_key_dim = size("linear_key_head_dim"),
                  .gdn_value_dim = size("linear_value_head_dim"),
                  .conv_taps = size("linear_conv_kernel_dim")});
  return config;
}

VisionConfig read_vision_config(const json& vision, int text_hidden_size) {
  const auto size = [&](const char* key, int absent = 0) {
    return vision.contains(key) ? as_int(vision[key]) : absent;
  };
  if (size("patch_size") != 16 || size("spatial_merge_size") != 2 ||
      !member(vision, "deepstack_visual_indexes").empty()) {
    return {};
  }
  return {.depth = size("depth"),
          .width = size("hidden_size"),
          .mlp_size = size("intermediate_size"),
          .heads = size("num_heads"),
          .positions = size("num_position_embeddings"),
          .output_size = size("out_hidden_size", text_hidden_size)};
}

TextAssets read_text_assets(const fs::path& model, const ModelConfig& config, const FindFile& find) {
  return TextReader(model, config, find).take();
}

}  // namespace tandem
