#include "common/formats/dflash/open.hpp"

#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "common/error.hpp"
#include "common/formats/checks.hpp"
#include "common/formats/dflash/config.hpp"
#include "common/formats/json_fields.hpp"
#include "common/formats/ninfer/formats.hpp"
#include "common/formats/safetensors/schemes.hpp"

namespace tandem {
namespace dflash {
namespace {

namespace fs = std::filesystem;

struct Spellings {
  const char* gguf;
  const char* ninfer;
};

/// By logical name, and for a layer's tensors without its prefix.
const std::map<std::string_view, Spellings> kSpellings = {
    {"fc", {"fc.weight", "feature_projection"}},
    {"hidden_norm", {"enc.output_norm.weight", "context_norm"}},
    {"norm", {"output_norm.weight", "final_norm"}},
    {"candidate_selector.hidden_projection", {"selector_hidden.weight", "candidate_selector/hidden_projection"}},
    {"candidate_selector.predecessor_codebook",
     {"selector_predecessor.weight", "candidate_selector/predecessor_codebook"}},
    {"candidate_selector.successor_codebook", {"selector_successor.weight", "candidate_selector/successor_codebook"}},

    {"input_layernorm", {"attn_norm.weight", "input_norm"}},
    {"attention_conv.base_kernel", {"attn_conv_base", "attention_conv/base_kernel"}},
    {"attention_conv.kernel_projection", {"attn_conv_proj.weight", "attention_conv/kernel_projection"}},
    {"self_attn.q_proj", {"attn_q.weight", "attention/query"}},
    {"self_attn.k_proj", {"attn_k.weight", "attention/key"}},
    {"self_attn.v_proj", {"attn_v.weight", "attention/value"}},
    {"self_attn.q_norm", {"attn_q_norm.weight", "attention/query_norm"}},
    {"self_attn.k_norm", {"attn_k_norm.weight", "attention/key_norm"}},
    {"self_attn.o_proj", {"attn_output.weight", "attention/output"}},
    {"post_attention_layernorm", {"ffn_norm.weight", "post_attention_norm"}},
    {"mlp_conv.base_kernel", {"ffn_conv_base", "mlp_conv/base_kernel"}},
    {"mlp_conv.kernel_projection", {"ffn_conv_proj.weight", "mlp_conv/kernel_projection"}},
    {"mlp.gate_proj", {"ffn_gate.weight", "mlp/gate"}},
    {"mlp.up_proj", {"ffn_up.weight", "mlp/up"}},
    {"mlp.down_proj", {"ffn_down.weight", "mlp/down"}},
};

/// The layer's number, which is empty outside the layers, and the rest of the name.
std::pair<std::string, Spellings> spell(const std::string& name) {
  constexpr std::string_view kLayers = "layers.";
  if (!name.starts_with(kLayers)) return {"", kSpellings.at(name)};
  const std::size_t dot = name.find('.', kLayers.size());
  return {name.substr(kLayers.size(), dot - kLayers.size()), kSpellings.at(name.substr(dot + 1))};
}

class Folder final : public DflashFile {
 public:
  Folder(const fs::path& folder, DflashConfig config) : DflashFile(std::move(config)), shards_(folder) {
    for (const auto& [name, tensor] : shards_.all()) {
      // A quantized matrix has several tensors in its module.
      const bool is_used = tensors().contains(name) || tensors().contains(name.substr(0, name.rfind('.')));
      if (!is_used || name.ends_with(".bias")) throw_unused_tensor(folder, tensor.name);
    }
  }

 private:
  /// The makers save their codebooks and base kernels without ".weight".
  [[nodiscard]] std::string stored_name(const std::string& name) const {
    return shards_.find(name) != nullptr ? name : name + ".weight";
  }

  [[nodiscard]] StoredMatrix read_matrix(const std::string& name, Shape shape) const override {
    return safetensors::read_matrix(shards_, {}, stored_name(name), shape.rows, shape.columns);
  }
  [[nodiscard]] std::vector<float> read_values(const std::string& name, int count) const override {
    return safetensors::read_values(shards_, {}, stored_name(name), count);
  }

  safetensors::Shards shards_;
};

class Gguf final : public DflashFile {
 public:
  Gguf(const fs::path& path, GgufTensors stored, DflashConfig config)
      : DflashFile(std::move(config)), stored_(std::move(stored)) {
    std::set<std::string> used;
    for (const auto& [name, shape] : tensors()) used.insert(stored_name(name));
    for (const std::string& name : stored_.names()) {
      if (!used.contains(name)) throw_unused_tensor(path, name);
    }
  }

 private:
  static std::string stored_name(const std::string& name) {
    const auto [layer, rest] = spell(name);
    return (layer.empty() ? "" : "blk." + layer + ".") + rest.gguf;
  }

  [[nodiscard]] StoredMatrix read_matrix(const std::string& name, Shape shape) const override {
    return stored_.matrix(stored_name(name), {shape.rows, shape.columns}, 0, shape.rows);
  }
  [[nodiscard]] std::vector<float> read_values(const std::string& name, int count) const override {
    return stored_.values(stored_name(name), count);
  }

  GgufTensors stored_;
};

constexpr const char* kNinferFc = "dflash2/feature_projection";

class Ninfer final : public DflashFile {
 public:
  Ninfer(std::unique_ptr<ninfer::Container> container, DflashConfig config)
      : DflashFile(std::move(config)), container_(std::move(container)), bindings_(container_->directory().bindings) {
    for (const auto& [parameter, roles] : container_->directory().auxiliaries) {
      for (const auto& [role, binding] : roles) {
        if (!parameter.starts_with("dflash2/") || role.starts_with("activation_")) continue;
        throw_unknown_layout(container_->path(), "it asks for " + role + " on " + parameter);
      }
    }
    for (int layer = 0; layer < this->config().layers; ++layer) {
      unfuse(layer, "attention/query_key_value", {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"});
      unfuse(layer, "mlp/gate_up", {"mlp.gate_proj", "mlp.up_proj"});
    }
  }

 private:
  static std::string stored_name(const std::string& name) {
    const auto [layer, rest] = spell(name);
    return "dflash2/" + (layer.empty() ? "" : "layers/" + layer + "/") + rest.ninfer;
  }

  /// Before version 3, some matrices are stored as one.
  void unfuse(int layer, const std::string& fused, std::initializer_list<const char*> parts) {
    const auto found = bindings_.find("dflash2/layers/" + std::to_string(layer) + "/" + fused);
    if (found == bindings_.end()) return;
    const ninfer::Object* object = found->second.front().object;
    std::uint64_t end = 0;
    for (const char* part : parts) {
      const std::string name = "layers." + std::to_string(layer) + "." + part;
      const Shape shape = tensors().at(name);
      const std::uint64_t begin = std::exchange(end, end + std::uint64_t{1} * shape.rows * shape.columns);
      bindings_[stored_name(name)] = {{object, begin, end}};
    }
    check_count(container_->path(), found->first, object->elements(), end);
  }

  [[nodiscard]] const ninfer::Binding& binding(const std::string& name) const {
    const auto found = bindings_.find(stored_name(name));
    if (found == bindings_.end()) throw_missing_tensor(container_->path(), stored_name(name));
    return found->second;
  }

  [[nodiscard]] StoredMatrix read_matrix(const std::string& name, Shape shape) const override {
    return ninfer::read_matrix(*container_, stored_name(name), binding(name), shape.rows, shape.columns);
  }
  [[nodiscard]] std::vector<float> read_values(const std::string& name, int count) const override {
    return ninfer::read_values(*container_, stored_name(name), binding(name), count);
  }

  std::unique_ptr<ninfer::Container> container_;
  std::map<std::string, ninfer::Binding> bindings_;
};

std::unique_ptr<DflashFile> open_folder(const fs::path& folder, const ModelFile& target) {
  if (!is_listed(folder / "config.json")) {
    throw Error(folder.string() +
                " has no config.json. Give --draft-model a whole safetensors folder, or a GGUF file.");
  }
  const MappedFile file(folder / "config.json");
  DflashConfig config;
  use_json(file.path(), file.text(), [&](const nlohmann::json& root) { config = read_config(folder, root); });
  return std::make_unique<Folder>(folder, checked(folder, config, target));
}

std::unique_ptr<DflashFile> open_gguf(const fs::path& path, const ModelFile& target) {
  const GgufFile file(first_gguf_part(path));
  DflashConfig config = read_config(file);
  GgufTensors stored(path);
  file.add_tensors(stored);
  config.vocab_rows = stored.rows("selector_successor.weight");
  config.target_layers = static_cast<int>(target.config().layers.size());  // The file does not say.
  return std::make_unique<Gguf>(path, std::move(stored), checked(path, config, target));
}

std::unique_ptr<DflashFile> open_ninfer(const MappedFile& file, const ModelFile& target) {
  auto container = std::make_unique<ninfer::Container>(file);
  const ninfer::Directory& directory = container->directory();
  if (!directory.bindings.contains(kNinferFc)) throw_no_drafter(file.path(), "a model alone");
  // Files before version 3 have no config, and only the published drafter.
  DflashConfig config = published_dflash(directory.config.value_or(target.config()));
  if (directory.config) {
    use_json(file.path(), directory.text, [&](const nlohmann::json& root) {
      config = read_config(file.path(), root.at("components").at("dflash2").at("config"), &config);
    });
  }
  return std::make_unique<Ninfer>(std::move(container), checked(file.path(), config, target));
}

}  // namespace
}  // namespace dflash

std::unique_ptr<DflashFile> open_dflash(const std::filesystem::path& path, const ModelFile& target) {
  std::error_code ignored;
  if (is_directory(path, ignored)) return dflash::open_folder(path, target);
  const MappedFile file(path);
  if (has_extension(path, ".safetensors")) return dflash::open_folder(absolute(path).parent_path(), target);
  return ninfer::has_magic(file) ? dflash::open_ninfer(file, target) : dflash::open_gguf(path, target);
}

bool holds_dflash(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!is_regular_file(path, ignored)) return false;
  const MappedFile file(path);
  return ninfer::has_magic(file) && ninfer::Container(file).directory().bindings.contains(dflash::kNinferFc);
}

}  // namespace tandem
