#include "common/formats/ninfer/older_versions.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/formats/checks.hpp"

namespace tandem::ninfer {
namespace {

namespace fs = std::filesystem;

// What the shapes cannot tell is the same in every model that was published in these versions.
constexpr int kPositions = 262144;
constexpr float kRmsEpsilon = 1e-6F;
constexpr float kRopeTheta = 1e7F;
constexpr int kVisionHeadDim = 72;
constexpr int kChosenExperts = 8;

std::string layer_prefix(std::string_view component, std::size_t layer) {
  return fmt::format("{}/layers/{}/", component, layer);
}

class Shapes {
 public:
  Shapes(const fs::path& model, const Directory& directory) : model_(model), objects_(directory.objects) {}

  [[nodiscard]] ModelConfig config() const {
    ModelConfig config{.hidden_size = at("text/token_embedding").columns,
                       .vocab_rows = at("text/token_embedding").rows,
                       .max_positions = kPositions,
                       .rms_epsilon = kRmsEpsilon,
                       .rope_theta = kRopeTheta,
                       .layers = {},
                       .vision = vision()};
    for (std::string layer; has((layer = layer_prefix("text", config.layers.size())) + "input_norm");) {
      config.layers.push_back(has(layer + "gdn/output") ? LayerKind::kGdn : LayerKind::kAttention);
      if (config.layers.back() == LayerKind::kGdn) {
        config.gdn_value_heads = at(layer + "gdn/output").columns / kGdnHeadDim;
        config.gdn_key_heads = (at(layer + "gdn/convolution").columns / kGdnHeadDim - config.gdn_value_heads) / 2;
      } else {
        const std::string pair = layer + "attention/query_key";
        config.query_heads = at(layer + "attention/output").columns / kHeadDim;
        config.kv_heads =
            (has(pair) ? at(pair).rows : at(pair + "_gate_value").rows / 2) / kHeadDim - config.query_heads;
      }
    }
    if (const std::string moe = "text/layers/0/moe/"; has(moe + "router_shared_gate")) {
      const int count = at(moe + "router_shared_gate").rows - 1;
      set_experts(model_, {count, kChosenExperts, at(moe + "routed_down").columns, at(moe + "shared_down").columns},
                  config);
    } else {
      config.mlp_size = at("text/layers/0/mlp/down").columns;
    }
    check_geometry(model_, config, {kHeadDim, kRotaryDim, kGdnHeadDim, kGdnHeadDim, kConvTaps});
    return config;
  }

 private:
  [[nodiscard]] bool has(const std::string& name) const { return objects_.contains(name); }

  [[nodiscard]] const Object& at(const std::string& name) const {
    if (!has(name)) throw_missing_tensor(model_, name);
    return objects_.at(name);
  }

  [[nodiscard]] VisionConfig vision() const {
    VisionConfig vision;
    while (has(layer_prefix("vision", vision.depth) + "mlp/fc1")) ++vision.depth;
    if (vision.depth == 0) return vision;
    vision.width = at("vision/position_embedding").columns;
    vision.mlp_size = at("vision/layers/0/mlp/fc1").rows;
    vision.heads = vision.width / kVisionHeadDim;
    vision.positions = at("vision/position_embedding").rows;
    vision.output_size = at("vision/merger/fc2").rows;
    return vision;
  }

  const fs::path& model_;
  const std::map<std::string, Object>& objects_;
};

std::string newer_name(std::string name) {
  for (const auto& [older, newer] : std::initializer_list<std::pair<std::string_view, std::string_view>>{
           {"mtp/layer/", "mtp/layers/0/"},
           {"text/draft_head_token_ids", "proposal/token_ids"},
           {"text/draft_head", "proposal/head"},
           {"/weight", "_weight"},
           {"/bias", "_bias"}}) {
    if (const std::size_t at = name.find(older); at != std::string::npos) name.replace(at, older.size(), newer);
  }
  return name;
}

using Parts = std::vector<std::pair<std::string, int>>;

/// The matrices of each routed expert in turn.
Parts expert_parts(const ModelConfig& config, std::initializer_list<const char*> matrices) {
  Parts parts;
  for (int id = 0; id < config.experts.count; ++id) {
    for (const char* matrix : matrices) parts.emplace_back(fmt::format("experts/{}/{}", id, matrix), 1);
  }
  return parts;
}

/// The parameters that a tensor holds one after the other, each with its relative size. Empty if it is only one.
Parts fused_parts(const std::string& name, const ModelConfig& config) {
  if (name.ends_with("moe/routed_gate_up")) return expert_parts(config, {"gate", "up"});
  if (name.ends_with("moe/routed_down")) return expert_parts(config, {"down"});
  const int queries = config.query_heads;
  const int keys = config.kv_heads;
  const int gdn_keys = config.gdn_key_heads;
  const int gdn_values = config.gdn_value_heads;
  const std::map<std::string_view, Parts> fusions = {
      {"attention/query_key", {{"query", queries}, {"key", keys}}},
      {"attention/gate_value", {{"gate", queries}, {"value", keys}}},
      {"attention/query_key_gate_value", {{"query", queries}, {"key", keys}, {"gate", queries}, {"value", keys}}},
      {"gdn/query_key", {{"query", 1}, {"key", 1}}},
      {"gdn/value_z", {{"value", 1}, {"z", 1}}},
      {"gdn/query_key_value_z", {{"query", gdn_keys}, {"key", gdn_keys}, {"value", gdn_values}, {"z", gdn_values}}},
      {"gdn/a_b_projection", {{"a_projection", 1}, {"b_projection", 1}}},
      {"mlp/gate_up", {{"gate", 1}, {"up", 1}}},
      {"moe/router_shared_gate", {{"router", config.experts.count}, {"shared_score", 1}}},
      {"moe/shared_gate_up", {{"shared/gate", 1}, {"shared/up", 1}}},
      {"moe/shared_down", {{"shared/down", 1}}},
      {"attention/qkv", {{"query", 1}, {"key", 1}, {"value", 1}}},
      {"attention/qkv_bias", {{"query_bias", 1}, {"key_bias", 1}, {"value_bias", 1}}},
  };
  for (const auto& [suffix, parts] : fusions) {
    if (name.ends_with(suffix)) return parts;
  }
  return {};
}

}  // namespace

Directory as_version_3(const fs::path& model, const Directory& older) {
  // Ids are such as "qwen3.8-27b".
  const std::string family = older.name.substr(0, older.name.find('-'));
  if (family != "qwen3.5" && family != "qwen3.6" && family != "qwen3.8") {
    throw_other_architecture(model, older.name);
  }
  Directory directory;
  directory.name = older.name;
  directory.resources = older.resources;
  const ModelConfig& config = directory.config.emplace(Shapes(model, older).config());
  for (const auto& [id, binding] : older.bindings) {
    const std::string name = newer_name(id);
    const auto parts = fused_parts(name, config);
    if (parts.empty()) {
      directory.bindings[name] = binding;
      continue;
    }
    const Object* object = binding.front().object;
    std::uint64_t total = 0;
    for (const auto& [part, size] : parts) total += size;
    if (object->elements() % total != 0) throw_damaged(model, "tensor " + id + " does not fit the model's geometry");
    std::uint64_t begin = 0;
    for (const auto& [part, size] : parts) {
      const std::uint64_t end = begin + object->elements() / total * size;
      directory.bindings[name.substr(0, name.rfind('/') + 1) + part] = {{object, std::exchange(begin, end), end}};
    }
  }
  return directory;
}

}  // namespace tandem::ninfer
