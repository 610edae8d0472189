// A model on disk, as logical tensors: whatever the format, names, order and conventions are Hugging Face's.
#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "common/model/config.hpp"
#include "common/quant/stored_matrix.hpp"

namespace tandem {

struct AddedToken {
  int id = 0;
  bool special = false;  ///< A control token such as <|im_end|>, unlike <think>.
};

/// What the coordinator needs to turn text into tokens and back.
struct TextAssets {
  /// By id, without the padding at the end of the tables: ids from `tokens.size()` on are never sampled.
  /// Ordinary tokens are spelled in the GPT-2 byte alphabet, added ones as they are.
  std::vector<std::string> tokens;
  std::vector<AddedToken> added;
  std::vector<std::pair<std::string, std::string>> merges;  ///< By rank.
  std::vector<int> stop_tokens;                             ///< <|im_end|>, <|endoftext|> and any the file names.
  std::string chat_template;                                ///< Jinja source; empty if the file has none.
  std::vector<int> draft_tokens{};                          ///< Ascending: the file's own choice for drafts, if any.
};

/// Tensor names drop `model.` and `language_model.`: `embed_tokens.weight`, `layers.3.self_attn.q_proj.weight`,
/// `layers.0.linear_attn.A_log`, `norm.weight`, `lm_head.weight`, `mtp.fc.weight`, `mtp.layers.0.mlp.up_proj.weight`.
/// Every function throws Error for a tensor that is missing, damaged or of another shape than asked for.
class ModelFile {
 public:
  virtual ~ModelFile() = default;

  [[nodiscard]] virtual const ModelConfig& config() const = 0;
  /// A name for people, such as "Qwen3.8-27B".
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual TextAssets text_assets() const = 0;

  [[nodiscard]] virtual StoredMatrix matrix(const std::string& name, int rows, int columns) const = 0;
  /// A small tensor, flattened. Zero-centred norms come without their 1, and `A_log` as a logarithm.
  [[nodiscard]] virtual std::vector<float> values(const std::string& name, int count) const = 0;
};

}  // namespace tandem
