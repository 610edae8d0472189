#include "common/formats/safetensors/model.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "common/error.hpp"
#include "common/formats/checks.hpp"
#include "common/formats/hugging_face.hpp"
#include "common/formats/json_fields.hpp"
#include "common/formats/safetensors/schemes.hpp"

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

class Model final : public ModelFile {
 public:
  Model(const fs::path& folder, Description description)
      : folder_(folder), shards_(folder), config_(std::move(description.config)), settings_(description.settings) {
    if (has_matrix(shards_, "lm_head.weight")) config_.tied_embeddings = false;
    config_.has_mtp = has_matrix(shards_, "mtp.fc.weight");
    if (!has_matrix(shards_, "visual.pos_embed.weight")) config_.vision = {};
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
    return read_values(shards_, settings_, name, count);
  }

 private:
  fs::path folder_;
  Shards shards_;
  ModelConfig config_;
  SchemeSettings settings_;
};

}  // namespace

std::unique_ptr<ModelFile> open(const fs::path& folder) {
  return std::make_unique<Model>(folder, read_description(folder));
}

}  // namespace tandem::safetensors
