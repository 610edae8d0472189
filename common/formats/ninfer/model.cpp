#include "common/formats/ninfer/model.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "common/error.hpp"
#include "common/formats/checks.hpp"
#include "common/formats/hugging_face.hpp"
#include "common/formats/ninfer/formats.hpp"
#include "common/formats/ninfer/older_versions.hpp"
#include "common/model/rows.hpp"
#include "common/model/tensor_table.hpp"

namespace tandem::ninfer {
namespace {

constexpr int kHadamardSize = 1024;
constexpr const char* kEmbedding = "text/token_embedding";
constexpr const char* kHead = "text/output_head";
constexpr const char* kDraftHead = "proposal/head";
constexpr const char* kDraftTokens = "proposal/token_ids";

using Names = std::vector<std::string>;

/// By logical name, less any ".weight" or ".bias", and for a layer's tensors less its prefix and any expert's id.
const std::map<std::string, Names> kParameters = {
    {"embed_tokens", {kEmbedding}},
    {"norm", {"text/final_norm"}},
    {"lm_head", {kHead}},
    {"mtp.draft_head", {kDraftHead}},
    {"mtp.fc", {"mtp/input_projection"}},
    {"mtp.pre_fc_norm_embedding", {"mtp/embedding_norm"}},
    {"mtp.pre_fc_norm_hidden", {"mtp/hidden_norm"}},
    {"mtp.norm", {"mtp/final_norm"}},
    {"visual.patch_embed.proj", {"vision/patch_embedding"}},
    {"visual.pos_embed", {"vision/position_embedding"}},
    {"visual.merger.norm", {"vision/merger/norm"}},
    {"visual.merger.linear_fc1", {"vision/merger/fc1"}},
    {"visual.merger.linear_fc2", {"vision/merger/fc2"}},

    {"input_layernorm", {"input_norm"}},
    {"post_attention_layernorm", {"post_attention_norm"}},
    {"mlp.gate_proj", {"mlp/gate"}},
    {"mlp.up_proj", {"mlp/up"}},
    {"mlp.down_proj", {"mlp/down"}},
    {"mlp.gate", {"moe/router"}},
    {"mlp.shared_expert_gate", {"moe/shared_score"}},
    {"mlp.shared_expert.gate_proj", {"moe/shared/gate"}},
    {"mlp.shared_expert.up_proj", {"moe/shared/up"}},
    {"mlp.shared_expert.down_proj", {"moe/shared/down"}},
    {"mlp.experts.gate_proj", {"moe/experts/gate"}},
    {"mlp.experts.up_proj", {"moe/experts/up"}},
    {"mlp.experts.down_proj", {"moe/experts/down"}},
    {"self_attn.q_proj", {"attention/query", "attention/gate"}},
    {"self_attn.k_proj", {"attention/key"}},
    {"self_attn.v_proj", {"attention/value"}},
    {"self_attn.o_proj", {"attention/output"}},
    {"self_attn.q_norm", {"attention/query_norm"}},
    {"self_attn.k_norm", {"attention/key_norm"}},
    {"linear_attn.in_proj_qkv", {"gdn/query", "gdn/key", "gdn/value"}},
    {"linear_attn.in_proj_z", {"gdn/z"}},
    {"linear_attn.in_proj_a", {"gdn/a_projection"}},
    {"linear_attn.in_proj_b", {"gdn/b_projection"}},
    {"linear_attn.A_log", {"gdn/a_log"}},
    {"linear_attn.dt_bias", {"gdn/dt_bias"}},
    {"linear_attn.conv1d", {"gdn/convolution"}},
    {"linear_attn.norm", {"gdn/norm"}},
    {"linear_attn.out_proj", {"gdn/output"}},

    {"norm1", {"norm1"}},
    {"norm2", {"norm2"}},
    {"attn.qkv", {"attention/query", "attention/key", "attention/value"}},
    {"attn.proj", {"attention/output"}},
    {"mlp.linear_fc1", {"mlp/fc1"}},
    {"mlp.linear_fc2", {"mlp/fc2"}},
};

/// The parameters that make up a logical tensor, one after the other.
Names parameters_of(const std::string& logical) {
  if (const std::optional<ExpertName> expert = parse_expert_name(logical)) {
    std::string name = parameters_of(expert->without_id).front();
    return {name.insert(name.rfind('/'), "/" + std::to_string(expert->id))};
  }
  const bool is_bias = logical.ends_with(".bias");
  std::string key = is_bias || logical.ends_with(".weight") ? logical.substr(0, logical.rfind('.')) : logical;
  std::string prefix;
  for (const auto& [from, to] : std::initializer_list<std::pair<std::string_view, std::string>>{
           {"layers.", "text/layers/"}, {"mtp.layers.", "mtp/layers/"}, {"visual.blocks.", "vision/layers/"}}) {
    if (!key.starts_with(from)) continue;
    const std::size_t end = key.find('.', from.size());
    prefix = to + key.substr(from.size(), end - from.size()) + "/";
    key.erase(0, end + 1);
  }
  const auto found = kParameters.find(key);
  if (found == kParameters.end()) throw Error(".ninfer files have no tensor for " + logical + ".");
  const bool is_vision_norm = logical.starts_with("visual.") && key.find("norm") != std::string::npos;
  Names names = found->second;
  for (std::string& name : names) name = prefix + name + (is_bias ? "_bias" : is_vision_norm ? "_weight" : "");
  return names;
}

/// Hugging Face alternates each head's query and gate rows, where NInfer has all queries first.
std::vector<int> query_gate_order(int rows) {
  std::vector<int> order(rows);
  for (int row = 0; row < rows; ++row) {
    const int block = row / kHeadDim;
    order[row] = block % 2 * (rows / 2) + block / 2 * kHeadDim + row % kHeadDim;
  }
  return order;
}

/// The heads that a permutation of columns moves whole, or nothing if it takes any apart.
std::vector<int> whole_heads(const std::vector<int>& columns) {
  std::vector<int> heads;
  for (int column = 0; column < std::ssize(columns); ++column) {
    if (column % kGdnHeadDim == 0) heads.push_back(columns[column] / kGdnHeadDim);
    if (columns[column] != heads.back() * kGdnHeadDim + column % kGdnHeadDim) return {};
  }
  return heads;
}

class Model final : public ModelFile {
 public:
  explicit Model(const MappedFile& entry)
      : container_(entry),
        directory_(container_.directory().config ? container_.directory()
                                                 : as_version_3(entry.path(), container_.directory())),
        config_(directory_.config.value()) {
    config_.tied_embeddings =
        !has(kHead) || (binding(kHead) == binding(kEmbedding) && !directory_.auxiliaries.contains(kHead));
    config_.has_mtp = has("mtp/input_projection");
    config_.has_draft_head = config_.has_mtp && has(kDraftHead);
    if (!has("vision/position_embedding")) config_.vision = {};
    check_all_used();
  }

  [[nodiscard]] const ModelConfig& config() const override { return config_; }

  [[nodiscard]] std::string name() const override {
    return directory_.name.empty() ? path().stem().string() : directory_.name;
  }

  [[nodiscard]] TextAssets text_assets() const override {
    TextAssets assets =
        read_text_assets(path(), config_, [this](const std::string& name) -> std::optional<std::string> {
          if (!directory_.resources.contains(name)) return std::nullopt;
          const std::span<const std::byte> bytes = container_.bytes(*directory_.resources.at(name));
          return std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size());
        });
    if (config_.has_draft_head && has(kDraftTokens)) {
      std::vector<int>& ids = assets.draft_tokens = draft_tokens();
      std::ranges::sort(ids);
      ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
      ids.erase(std::ranges::lower_bound(ids, std::ssize(assets.tokens)), ids.end());
      if (ids.empty()) throw_damaged(path(), "its draft head has none of its tokens");
    }
    return assets;
  }

  [[nodiscard]] StoredMatrix matrix(const std::string& name, int rows, int columns) const override {
    const Names parameters = parameters_of(name);
    const bool is_shortlist = parameters.front() == kDraftHead && has(kDraftTokens);
    StoredMatrix matrix =
        is_shortlist ? shortlist_head(rows, columns) : read_matrix(container_, name, joined(parameters), rows, columns);
    if (name.ends_with("q_proj.weight")) matrix = select_rows(std::move(matrix), query_gate_order(rows));

    matrix.input = input_of(parameters.front(), columns);
    for (const std::string& other : std::span(parameters).subspan(1)) {
      if (input_of(other, columns) != matrix.input) throw_damaged(path(), "the parts of " + name + " differ in input");
    }
    if (name.ends_with("linear_attn.out_proj.weight") && matrix.input.hadamard_size == 1) {
      const bool is_tiled = keeps_gguf_columns(*binding(parameters.front()).front().object);
      matrix.column_heads = is_tiled ? tiled_heads() : whole_heads(matrix.input.columns);
      if (!matrix.column_heads.empty()) matrix.input.columns.clear();
    }
    return matrix;
  }

  [[nodiscard]] std::vector<float> values(const std::string& name, int count) const override {
    std::vector<float> values = read_values(container_, name, joined(parameters_of(name)), count);
    if (!name.ends_with("conv1d.weight")) return values;
    const std::vector<float> by_tap = values;
    for (int i = 0; i < count; ++i) values[i] = by_tap[i % kConvTaps * (count / kConvTaps) + i / kConvTaps];
    return values;
  }

 private:
  [[nodiscard]] const std::filesystem::path& path() const { return container_.path(); }
  [[nodiscard]] bool has(const std::string& parameter) const { return directory_.bindings.contains(parameter); }

  void check_all_used() const {
    std::set<std::string> used{kHead};
    for (const TensorSpec& tensor : TensorTable(config_)) {
      for (std::string& parameter : parameters_of(tensor.name)) used.insert(std::move(parameter));
    }
    for (const auto& [name, ranges] : directory_.bindings) {
      const bool scales_activations = name.ends_with("input_scale_divisor");  // Tandem does not quantize those.
      if (name.starts_with("text/") && !used.contains(name) && !scales_activations) throw_unused_tensor(path(), name);
    }
  }

  [[nodiscard]] const Binding& binding(const std::string& parameter) const {
    if (!has(parameter)) throw_missing_tensor(path(), parameter);
    return directory_.bindings.at(parameter);
  }

  [[nodiscard]] Binding joined(const Names& parameters) const {
    Binding ranges;
    for (const std::string& parameter : parameters) std::ranges::copy(binding(parameter), std::back_inserter(ranges));
    return ranges;
  }

  /// The token that each row of the draft head scores.
  [[nodiscard]] std::vector<int> draft_tokens() const {
    std::vector<int> ids = read_integers(container_, kDraftTokens, binding(kDraftTokens));
    if (std::ranges::min(ids) < 0 || std::ranges::max(ids) >= config_.vocab_rows) {
      throw_damaged(path(), "its draft head has a token outside the vocabulary");
    }
    return ids;
  }

  /// By token. Those that it lacks get its first row.
  [[nodiscard]] StoredMatrix shortlist_head(int rows, int columns) const {
    check_shape(path(), kDraftHead, {config_.vocab_rows, columns}, {rows, columns});
    const std::vector<int> ids = draft_tokens();
    std::vector<int> order(rows);
    for (int row = 0; row < std::ssize(ids); ++row) order[ids[row]] = row;
    return select_rows(read_matrix(container_, kDraftHead, binding(kDraftHead), static_cast<int>(ids.size()), columns),
                       order);
  }

  [[nodiscard]] InputMap input_of(std::string parameter, int columns) const {
    // A rotated token table is not marked, and shares the head's signs.
    if (parameter == kEmbedding && is_ternary(*binding(kEmbedding).front().object)) parameter = kHead;
    InputMap input;
    if (!directory_.auxiliaries.contains(parameter)) return input;
    for (const auto& [role, stored] : directory_.auxiliaries.at(parameter)) {
      if (role == "hadamard_signs" && input.empty() && columns % kHadamardSize == 0) {
        input = {.factors = read_values(container_, role, stored, columns), .hadamard_size = kHadamardSize};
      } else if (role == "input_columns" && input.empty()) {
        input.columns = permutation(stored, columns);
      } else if (!role.starts_with("activation_")) {  // Those serve narrower activations than Tandem's.
        throw Error(path().string() + " asks for " + role + " on " + parameter +
                    ", which Tandem cannot apply. Use another file of this model.");
      }
    }
    return input;
  }

  [[nodiscard]] std::vector<int> permutation(const Binding& stored, int columns) const {
    std::vector<int> order = read_integers(container_, "input_columns", stored);
    std::vector<int> sorted = order;
    std::vector<int> all(columns);
    std::ranges::sort(sorted);
    std::iota(all.begin(), all.end(), 0);
    if (sorted != all) throw_damaged(path(), "its input_columns are not a permutation");
    return order;
  }

  [[nodiscard]] std::vector<int> tiled_heads() const {
    const int keys = config_.gdn_key_heads;
    std::vector<int> heads(config_.gdn_value_heads);
    for (int place = 0; place < std::ssize(heads); ++place) {
      heads[place] = place % keys * (config_.gdn_value_heads / keys) + place / keys;
    }
    return heads;
  }

  Container container_;
  Directory directory_;
  ModelConfig config_;
};

}  // namespace

std::unique_ptr<ModelFile> open(const MappedFile& entry) { return std::make_unique<Model>(entry); }

}  // namespace tandem::ninfer
