#include "common/formats/dflash/config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "common/error.hpp"
#include "common/formats/json_fields.hpp"

namespace tandem::dflash {
namespace {

using nlohmann::json;

/// Throws Error, which names what the drafter has, unless `holds`.
void expect(const std::filesystem::path& path, bool holds, const std::string& feature) {
  if (holds) return;
  throw Error(fmt::format("{} is a DFlash2 drafter with {}, which Tandem cannot run. Give --draft-model another one.",
                          path.string(), feature));
}

/// What a file may state, though only one value works.
struct FixedChoices {
  int head_dim = 0;
  int rotary_dim = 0;
  int conv_taps = 0;
  bool is_causal = false;
  bool all_layers_slide = false;
  bool scales = false;
};

void check_choices(const std::filesystem::path& path, const FixedChoices& stated) {
  expect(path, stated.head_dim == kDflashHeadDim, fmt::format("heads of {}", stated.head_dim));
  expect(path, stated.rotary_dim == kDflashHeadDim, "a partial, interleaved or scaled RoPE");
  expect(path, stated.conv_taps == kDflashConvTaps, fmt::format("a convolution of width {}", stated.conv_taps));
  expect(path, !stated.is_causal, "causal attention");
  expect(path, stated.all_layers_slide, "layers that have no sliding window");
  expect(path, !stated.scales, "scaled embeddings, values or logits");
}

}  // namespace

void throw_no_drafter(const std::filesystem::path& path, const std::string& content) {
  throw Error(fmt::format("{} holds {}, not a DFlash2 drafter. Give --draft-model one such as {}.", path.string(),
                          content, "z-lab/Qwen3.8-27B-DFlash2"));
}

DflashConfig read_config(const std::filesystem::path& path, const json& root, const DflashConfig* implied) {
  if (const json& names = member(root, "architectures"); names != json::array({"DFlash2DraftModel"})) {
    const bool is_named = names.is_array() && !names.empty() && names[0].is_string();
    throw_no_drafter(path, is_named ? "a " + names[0].get<std::string>() : "a model that names no architecture");
  }
  // As in the makers' code, a setting may be in `dflash_config` or beside it.
  const json& own = member(root, "dflash_config");
  const auto size = [&](const char* key) { return as_int(own.contains(key) ? own.at(key) : root.at(key)); };
  const auto differs = [&](const char* key, const json& usual) {
    const json& value = member(own.contains(key) ? own : root, key);
    return !value.is_null() && value != usual;
  };
  const json& rope = member(root, "rope_parameters").is_object() ? root.at("rope_parameters") : root;
  const bool has_plain_rope = rope.value("rope_type", "default") == "default" && !differs("rope_scaling", nullptr) &&
                              rope.value("partial_rotary_factor", 1.0) == 1 && !differs("rope_is_neox_style", true);
  const json& kinds = member(root, "layer_types");
  const auto slides = [](const json& kind) { return kind == "sliding_attention"; };
  expect(path, !differs("hidden_act", "silu") && !differs("attention_bias", false), "another activation, or biases");
  expect(path, !differs("sample_from_anchor", false), "a draft from the anchor's row");
  check_choices(path, {.head_dim = size("head_dim"),
                       .rotary_dim = has_plain_rope ? kDflashHeadDim : 0,
                       .conv_taps = size("conv_kernel_size"),
                       // To the makers' code, a sliding layer is causal unless the config says otherwise.
                       .is_causal = root.value("is_causal", implied == nullptr),
                       .all_layers_slide = !kinds.empty() && std::all_of(kinds.begin(), kinds.end(), slides),
                       .scales = differs("input_embedding_scale", 1) || differs("output_multiplier", 1) ||
                                 differs("attention_value_scale", 1) || differs("final_logit_softcapping", 0)});
  DflashConfig config{.hidden_size = implied != nullptr ? implied->hidden_size : size("hidden_size"),
                      .vocab_rows = implied != nullptr ? implied->vocab_rows : size("vocab_size"),
                      .target_layers = implied != nullptr ? implied->target_layers : size("num_target_layers"),
                      .layers = size("num_hidden_layers"),
                      .mlp_size = size("intermediate_size"),
                      .query_heads = size("num_attention_heads"),
                      .kv_heads = size("num_key_value_heads"),
                      .window = size("sliding_window"),
                      .conv_group = size("conv_group_size"),
                      .selector_rank = size("selector_rank"),
                      .candidates = size("selector_top_k"),
                      .mask_token = size("mask_token_id"),
                      .rms_epsilon = root.at("rms_norm_eps").get<float>(),
                      .rope_theta = rope.at("rope_theta").get<float>()};
  for (const json& tap : (own.contains("target_layer_ids") ? own : root).at("target_layer_ids")) {
    config.taps.push_back(as_int(tap));
  }
  return config;
}

DflashConfig read_config(const GgufFile& file) {
  if (const std::string architecture = file.text("general.architecture"); architecture != "dflash") {
    throw_no_drafter(file.path(), "a model of architecture '" + architecture + "'");
  }
  if (!file.has("dflash.selector_rank")) throw_no_drafter(file.path(), "a drafter without a selector");
  const auto size = [&](const std::string& key) { return file.integer("dflash." + key); };
  const auto differs = [&](const char* key, float usual) { return file.has(key) && file.real(key) != usual; };
  const std::string pattern = "dflash.attention.sliding_window_pattern";
  const bool is_scaled = file.has("dflash.rope.scaling.type") && file.text("dflash.rope.scaling.type") != "none";
  check_choices(file.path(),
                {.head_dim = size("attention.key_length"),
                 .rotary_dim = is_scaled ? 0 : file.integer_or("dflash.rope.dimension_count", kDflashHeadDim),
                 .conv_taps = size("conv_kernel_size"),
                 .is_causal = file.integer_or("dflash.attention.causal", 1) != 0,
                 .all_layers_slide = file.has("dflash.attention.sliding_window") &&
                                     (!file.has(pattern) || std::ranges::count(file.integers(pattern), 0) == 0),
                 .scales = differs("dflash.embedding_scale", 1) || differs("dflash.logit_scale", 1) ||
                           differs("dflash.attention.value_scale", 1) || differs("dflash.final_logit_softcapping", 0)});
  DflashConfig config{.hidden_size = size("embedding_length"),
                      .taps = file.integers("dflash.target_layers"),
                      .layers = size("block_count"),
                      .mlp_size = size("feed_forward_length"),
                      .query_heads = size("attention.head_count"),
                      .kv_heads = size("attention.head_count_kv"),
                      .window = size("attention.sliding_window"),
                      .conv_group = size("conv_group_size"),
                      .selector_rank = size("selector_rank"),
                      .candidates = size("selector_top_k"),
                      .mask_token = file.integer("tokenizer.ggml.mask_token_id"),
                      .rms_epsilon = file.real("dflash.attention.layer_norm_rms_epsilon"),
                      .rope_theta = file.real("dflash.rope.freq_base")};
  for (int& tap : config.taps) tap = std::max(tap, 0) - 1;  // GGUF names the layer that the output goes into.
  return config;
}

DflashConfig checked(const std::filesystem::path& path, DflashConfig config, const ModelFile& target) {
  const auto expect_target = [&](bool holds, const std::string& wanted, std::size_t found) {
    if (holds) return;
    throw Error(
        fmt::format("{} is a drafter for another model: it needs {}, and {} has {}. Give --draft-model the "
                    "drafter that was made for this model, or use --spec mtp.",
                    path.string(), wanted, target.name(), found));
  };
  const ModelConfig& model = target.config();
  expect_target(config.hidden_size == model.hidden_size, fmt::format("a hidden size of {}", config.hidden_size),
                model.hidden_size);
  expect_target(config.vocab_rows == model.vocab_rows, fmt::format("a vocabulary of {}", config.vocab_rows),
                model.vocab_rows);
  expect_target(config.target_layers == std::ssize(model.layers), fmt::format("{} layers", config.target_layers),
                model.layers.size());
  for (const int tap : config.taps) {
    expect(path, tap >= 0, "a tap before the first layer");
    // The makers' code would read the last layer's output after the final norm, which no drafter does.
    expect_target(tap < config.target_layers - 1, fmt::format("{} layers or more", tap + 2L), model.layers.size());
  }

  // The upper limits also keep every tensor's dimensions inside an int.
  const auto expect_size = [&](const char* what, int stated, int multiple, int most) {
    expect(path, stated > 0 && stated <= most && stated % multiple == 0, fmt::format("{} of {}", what, stated));
  };
  expect_size("a layer count", config.layers, 1, 32);
  expect_size("a tap count", static_cast<int>(config.taps.size()), 1, 32);
  expect_size("an MLP size", config.mlp_size, 256, 1 << 17);
  expect_size("a KV head count", config.kv_heads, 1, 128);
  expect_size("a query head count", config.query_heads, std::lcm(2, config.kv_heads), 128);
  expect_size("a window", config.window, 1, kMaxDflashWindow);
  expect_size("a convolution group", config.conv_group, 8, config.hidden_size);
  expect_size("a hidden size", config.hidden_size, config.conv_group, 1 << 20);
  expect_size("a selector rank", config.selector_rank, 8, kMaxSelectorRank);
  expect_size("a candidate count", config.candidates, 1, kMaxSelectorCandidates);
  expect(path, config.mask_token >= 0 && config.mask_token < config.vocab_rows, "a mask token outside the vocabulary");
  expect(path, config.rms_epsilon > 0 && config.rope_theta > 0, "a norm epsilon or RoPE base that is not positive");
  return config;
}

}  // namespace tandem::dflash
