#include "common/formats/safetensors/model.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "common/error.hpp"
#include "common/formats/checks.hpp"
#include "common/formats/hugging_face.hpp"
#include "common/formats/json_fields.hpp"
#include "common/formats/safetensors/schemes.hpp"
#include "common/model/tensor_table.hpp"

namespace tandem::safetensors {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

[[noreturn]] void throw_other_scheme(const fs::path& folder, const std::string& scheme) {
  throw Error(folder.string() + " is quantized with " + scheme + ", which Tandem does not read. Use the NVFP4, FP8, " +
              "AWQ, GPTQ or GGUF files of this model.");
}

/// compressed-tensors can ask for rotations at run time; those that it applies to the weights alone do no harm.
void check_transforms(const fs::path& folder, const json& quantization) {
  for (const json& group : member(member(quantization, "transform_config"), "config_groups")) {
    for (const json& step : member(group, "apply")) {
      const std::string location = step.value("location", "");
      if (!location.starts_with("weight_")) throw_other_scheme(folder, "a transform of each layer's " + location);
    }
  }
}

SchemeSettings read_settings(const fs::path& folder, const json& root) {
  const json& quantization =
      member(root.contains("quantization_config") ? root : text_config(root), "quantization_config");
  if (!quantization.contains("quant_method") && member(root, "quantization").contains("bits")) {
    throw_other_scheme(folder, "MLX");
  }
  if (quantization.is_null()) return {};
  const auto text = [&](const char* key) {
    return member(quantization, key).is_string() ? quantization[key].get<std::string>() : "";
  };
  const std::string method = text("quant_method");
  if (method.ends_with("auto-round") || method == "auto_round") {
    return {.gptq_zero_bias = text("packing_format").ends_with("auto_gptq") ? 1 : 0};
  }
  if (method == "awq" && !std::set<std::string>{"", "gemm", "GEMM"}.contains(text("version"))) {
    throw_other_scheme(folder, "AWQ's " + text("version") + " layout");
  }
  const bool is_modelopt = method.starts_with("modelopt") || quantization.contains("quant_algo");
  if (!is_modelopt && !std::set<std::string>{"compressed-tensors", "fp8", "awq", "gptq"}.contains(method)) {
    throw_other_scheme(folder, method.empty() ? "a method that config.json does not name" : method);
  }
  check_transforms(folder, quantization);
  const std::string format = text(quantization.contains("checkpoint_format") ? "checkpoint_format" : "format");
  if (method == "gptq" && !std::set<std::string>{"", "gptq", "gptq_v2"}.contains(format)) {
    throw_other_scheme(folder, "GPTQ's " + format + " layout");
  }
  return {.gptq_zero_bias = format == "gptq_v2" ? 0 : 1};
}

struct Description {
  ModelConfig config;
  SchemeSettings settings;
};

Description read_description(const fs::path& folder) {
  const MappedFile file(folder / "config.json");
  Description description;
  use_json(file.path(), file.text(), [&](const json& root) {
    description = {read_model_config(folder, root), read_settings(folder, root)};
    description.config.vision = read_vision_config(member(root, "vision_config"), description.config.hidden_size);
  });
  return description;
}

/// Whether the tensor is calibration data for quantized activations or KV, or a buffer that the config determines.
bool has_no_effect(std::string_view name) {
  constexpr auto kEndings = std::to_array<std::string_view>(
      {".input_scale", ".input_global_scale", ".input_zero_point", ".output_scale", ".output_zero_point",
       ".activation_scale", ".q_scale", ".k_scale", ".v_scale", ".kv_scale", ".prob_scale", ".q_zero_point",
       ".k_zero_point", ".v_zero_point", ".k_bias", ".v_bias", "_quantizer._amax", ".inv_freq"});
  return std::ranges::any_of(kEndings, [&](std::string_view ending) { return name.ends_with(ending); });
}

/// A folder may also hold a vision tower, an MTP layer, and other heads or adapters outside the model's module.
bool lies_in_trunk(const std::string& name, const Tensor& tensor) {
  const std::string top = name.substr(0, name.find('.'));
  if (top == "layers" || top == "embed_tokens" || top == "norm" || top == "lm_head") return true;
  return tensor.name != name && top != "visual" && top != "vision_tower" && top != "mtp";
}

void check_all_used(const fs::path& folder, const Shards& shards, const ModelConfig& config) {
  std::map<std::string, bool> is_matrix;
  for (const TensorSpec& tensor : TensorTable(config)) is_matrix[tensor.name] = tensor.is_matrix;
  for (const auto& [name, tensor] : shards.all()) {
    if (!lies_in_trunk(name, tensor) || has_no_effect(name)) continue;
    const std::size_t suffix = name.rfind('.') + 1;
    const std::string weight = name.substr(0, suffix) + "weight";
    const bool has_parts = is_matrix.contains(weight) && is_matrix.at(weight);
    const bool is_used = has_parts ? belongs_to_matrix(shards, weight, name.substr(suffix)) : is_matrix.contains(name);
    if (!is_used) throw_unused_tensor(folder, tensor.name);
  }
}

/// MLX's converter swaps the last two dimensions of each convolution, and adds the 1 to each zero-centred norm.
bool is_from_mlx(const Shards& shards) {
  return std::ranges::any_of(shards.all(), [](const auto& entry) {
    const Tensor& tensor = entry.second;
    return tensor.name.ends_with("conv1d.weight") && tensor.shape.size() == 3 && tensor.shape[1] == kConvTaps;
  });
}

class Model final : public ModelFile {
 public:
  Model(const fs::path& folder, Description description)
      : folder_(folder), shards_(folder), config_(std::move(description.config)), settings_(description.settings) {
    if (config_.experts.count > 0) shards_.unstack_experts(config_.experts.count);
    if (has_matrix(shards_, "lm_head.weight")) config_.tied_embeddings = false;
    config_.has_mtp = has_matrix(shards_, "mtp.fc.weight");
    if (!has_matrix(shards_, "visual.pos_embed.weight")) config_.vision = {};
    check_all_used(folder, shards_, config_);
  }

  [[nodiscard]] const ModelConfig& config() const override { return config_; }

  /// The folder's name, or the repository's in the hub cache's layout, models--OWNER--NAME/snapshots/COMMIT.
  [[nodiscard]] std::string name() const override {
    const fs::path folder = (fs::absolute(folder_) / "").lexically_normal().parent_path();
    const std::string repository = folder.parent_path().parent_path().filename().string();
    if (repository.starts_with("models--")) return repository.substr(repository.rfind("--") + 2);
    return folder.filename().string();
  }

  [[nodiscard]] TextAssets text_assets() const override {
    return read_text_assets(folder_, config_, [this](const std::string& name) -> std::optional<std::string> {
      if (!is_listed(folder_ / name)) return std::nullopt;
      return std::string(MappedFile(folder_ / name).text());
    });
  }

  [[nodiscard]] StoredMatrix matrix(const std::string& name, int rows, int columns) const override {
    return read_matrix(shards_, settings_, name, rows, columns);
  }

  [[nodiscard]] std::vector<float> values(const std::string& name, int count) const override {
    std::vector<float> values = read_values(shards_, settings_, name, count);
    if (includes_one(name)) {
      for (float& value : values) value -= 1;
    }
    return values;
  }

 private:
  /// An MTP layer that kept its original names was copied in without MLX's changes.
  [[nodiscard]] bool includes_one(const std::string& name) const {
    if (!is_from_mlx_ || name.find("norm") == std::string::npos) return false;
    return !name.ends_with("linear_attn.norm.weight") && !name.starts_with("visual.") &&
           !shards_.at(name).name.starts_with("mtp.");
  }

  fs::path folder_;
  Shards shards_;
  ModelConfig config_;
  SchemeSettings settings_;
  bool is_from_mlx_ = is_from_mlx(shards_);
};

}  // namespace

std::unique_ptr<ModelFile> open(const fs::path& folder) {
  return std::make_unique<Model>(folder, read_description(folder));
}

}  // namespace tandem::safetensors
