// The one list of a model's tensors: their names, their shapes, and how the ranks split each of them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/model/config.hpp"

namespace tandem {

/// Which dimension the ranks divide among them, into equal parts.
enum class Split : std::uint8_t { kReplicated, kRows, kColumns };

struct TensorSpec {
  std::string name;        ///< As ModelFile takes it.
  bool is_matrix = false;  ///< Otherwise it is small, and read by ModelFile::values().
  int rows = 0;
  int columns = 0;
  Split split = Split::kReplicated;
  /// The lengths of the runs that make up the split dimension, such as queries, keys and values. Each rank gets a part
  /// of each run.
  std::vector<int> sections{};

  /// Whether every token passes through it. The others serve only to draft.
  [[nodiscard]] bool in_trunk() const { return !name.starts_with("mtp."); }
  /// The rows that a rank holds, or its columns if those are split.
  [[nodiscard]] std::vector<int> indices_of_rank(int rank, int ranks) const;
};

/// What the names of an expert's matrices start with, after a layer's "mlp.". The shared expert has the last id.
std::string expert_prefix(const ExpertConfig& experts, int id);

/// The name of a routed expert's tensor, taken apart.
struct ExpertName {
  int id = 0;
  std::string without_id;  ///< Such as "layers.0.mlp.experts.up_proj.weight".
};

/// Nothing for any other tensor.
std::optional<ExpertName> parse_expert_name(std::string_view name);

/// The text model in the order of its forward pass, then its MTP layer if it has one. A draft head is not listed, since
/// the draft vocabulary decides its rows.
class TensorTable {
 public:
  explicit TensorTable(const ModelConfig& config);

  [[nodiscard]] auto begin() const { return tensors_.begin(); }
  [[nodiscard]] auto end() const { return tensors_.end(); }
  /// Throws Error if the model has no such tensor.
  [[nodiscard]] const TensorSpec& at(std::string_view name) const;

 private:
  std::vector<TensorSpec> tensors_;
  std::vector<int> by_name_;  ///< Indices into `tensors_`, sorted by name.
};

}  // namespace tandem
