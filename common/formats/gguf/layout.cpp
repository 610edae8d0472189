#include "common/formats/gguf/layout.hpp"

#include <algorithm>
#include <charconv>
#include <set>
#include <string_view>
#include <vector>

#include "common/formats/checks.hpp"

namespace tandem {
namespace {

/// Matrices of one layer that read the same input, and that llama.cpp's converter may stack in one tensor.
struct MergedTensor {
  std::string_view stored;
  std::vector<std::string_view> parts;  ///< In the order of their rows.
};

const std::vector<MergedTensor> kMergedTensors = {
    {"attn_qkv_gate.weight", {"linear_attn.in_proj_qkv.weight", "linear_attn.in_proj_z.weight"}},
    {"ssm_beta_alpha.weight", {"linear_attn.in_proj_b.weight", "linear_attn.in_proj_a.weight"}},
    {"attn_qkv.weight", {"self_attn.q_proj.weight", "self_attn.k_proj.weight", "self_attn.v_proj.weight"}},
    {"ffn_gate_up_exps.weight", {"experts.gate_proj.weight", "experts.up_proj.weight"}},
};

constexpr const char* kMtpProjection = "mtp.fc.weight";

/// Ollama's library keeps the MTP layer outside the blocks, under `mtp.`, and does not add the 1 to its norms.
GgufName ollama_mtp_name(const std::string& logical, GgufName name, int layers) {
  const std::string layer = "mtp.layers.0.";
  name.name = logical.starts_with(layer) ? layer + name.name.substr(gguf_block_prefix(layers).size()) : logical;
  name.change = ValueChange::kNone;
  return name;
}

/// N for a name that starts with "blk.N.", or else -1.
int block_index(std::string_view name) {
  constexpr std::string_view kBlock = "blk.";
  int index = -1;
  if (name.starts_with(kBlock)) std::from_chars(name.data() + kBlock.size(), name.data() + name.size(), index);
  return index;
}

}  // namespace

GgufLocation GgufLayout::locate(const std::string& logical) const {
  const std::optional<ExpertName> expert = parse_expert_name(logical);
  if (!expert) return locate_one(logical, [&](const std::string& part) { return table_.at(part).rows; });
  const int rows = table_.at(logical).rows;
  GgufLocation location = locate_one(expert->without_id, [&](const std::string&) { return rows; });
  const int expert_rows = location.rows_before + rows + location.rows_after;
  location.rows_before += expert->id * expert_rows;
  location.rows_after += (experts_ - 1 - expert->id) * expert_rows;
  location.expert = expert->id;
  return location;
}

GgufLocation GgufLayout::locate_one(const std::string& logical, const RowsOf& rows_of) const {
  GgufName plain = gguf_name(logical, layers_);
  if (logical.starts_with("mtp.") && tensors_.contains(kMtpProjection))
    plain = ollama_mtp_name(logical, plain, layers_);
  GgufLocation location{plain, plain.name};
  if (tensors_.contains(plain.name)) return location;

  const std::string block = plain.name.substr(0, plain.name.rfind('.', plain.name.rfind('.') - 1) + 1);
  if (logical.ends_with("dt_bias") && tensors_.contains(block + "ssm_dt"))
    location.name = block + "ssm_dt";  // Ollama's.
  for (const auto& [stored, parts] : kMergedTensors) {
    const auto own = std::ranges::find_if(parts, [&](std::string_view part) { return logical.ends_with(part); });
    if (own == parts.end() || !tensors_.contains(block + std::string(stored))) continue;
    location.name = block + std::string(stored);
    const std::string layer = logical.substr(0, logical.size() - own->size());
    for (auto part = parts.begin(); part != parts.end(); ++part) {
      if (part != own) (part < own ? location.rows_before : location.rows_after) += rows_of(layer + std::string(*part));
    }
  }
  return location;
}

void GgufLayout::check_all_used(const std::filesystem::path& model) const {
  std::set<std::string> used;
  for (const TensorSpec& tensor : table_) {
    const GgufLocation location = locate(tensor.name);
    used.insert(location.name);
    if (tensor.is_matrix) used.insert(location.scale_name());
  }
  // If the block after the layers is no MTP layer, the header counts too few layers.
  const bool has_mtp_blocks = tensors_.contains(gguf_name(kMtpProjection, layers_).name);
  for (const std::string& name : tensors_.names()) {
    const bool is_vision = name.starts_with("v.") || name.starts_with("mm.");
    const bool is_mtp = name.starts_with("mtp.") || (has_mtp_blocks && block_index(name) >= layers_);
    const bool scales_activations = name.ends_with(".input_scale");  // Tandem does not quantize those.
    if (!used.contains(name) && !is_vision && !is_mtp && !scales_activations) throw_unused_tensor(model, name);
  }
}

bool has_gguf_mtp(const GgufTensors& tensors, int layers) {
  return tensors.contains(kMtpProjection) || tensors.contains(gguf_name(kMtpProjection, layers).name);
}

}  // namespace tandem
