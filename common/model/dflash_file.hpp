// A DFlash2 drafter on disk: its geometry and its tensors. It has no embedding and no head, and uses its target's.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/model/config.hpp"
#include "common/quant/stored_matrix.hpp"

namespace tandem {

// What the kernels are built for. The readers refuse other drafters.
inline constexpr int kDflashHeadDim = 128;
inline constexpr int kDflashConvTaps = 2;
inline constexpr int kMaxDflashWindow = 8192;
inline constexpr int kMaxSelectorRank = 256;
inline constexpr int kMaxSelectorCandidates = 16;

struct DflashConfig {
  // Those of the model that it was made for.
  int hidden_size = 0;
  int vocab_rows = 0;
  int target_layers = 0;

  std::vector<int> taps{};  ///< The target's layers whose outputs it reads, counted from 0.
  int layers = 0;
  int mlp_size = 0;
  int query_heads = 0;
  int kv_heads = 0;
  int window = 0;      ///< A row attends to the positions that are nearer than this.
  int conv_group = 0;  ///< Channels that share a dynamic convolution weight.
  int selector_rank = 0;
  int candidates = 0;  ///< That the selector chooses each draft from.
  int mask_token = 0;
  float rms_epsilon = 0;
  float rope_theta = 0;
};

/// The published drafter's geometry, with its taps spread over a target of any depth.
DflashConfig published_dflash(const ModelConfig& target);

/// Tensor names are those of the makers' safetensors file, without ".weight": `fc`, `layers.0.self_attn.q_proj`.
/// Norms multiply by their weights as they are. Reading throws Error for a tensor that is missing or of another shape.
class DflashFile {
 public:
  struct Shape {
    int rows = 0;
    int columns = 0;
  };

  explicit DflashFile(DflashConfig config);
  virtual ~DflashFile() = default;

  [[nodiscard]] const DflashConfig& config() const { return config_; }
  [[nodiscard]] const std::map<std::string, Shape>& tensors() const { return tensors_; }
  [[nodiscard]] std::uint64_t parameters() const;

  [[nodiscard]] StoredMatrix matrix(const std::string& name) const { return read_matrix(name, tensors_.at(name)); }
  /// A small tensor, flattened.
  [[nodiscard]] std::vector<float> values(const std::string& name) const {
    const Shape shape = tensors_.at(name);
    return read_values(name, shape.rows * shape.columns);
  }

 private:
  [[nodiscard]] virtual StoredMatrix read_matrix(const std::string& name, Shape shape) const = 0;
  [[nodiscard]] virtual std::vector<float> read_values(const std::string& name, int count) const = 0;

  DflashConfig config_;
  std::map<std::string, Shape> tensors_;
};

/// A drafter that costs what the published one does in Q4_K. Its weights are random, and the same in every process.
std::unique_ptr<DflashFile> make_synthetic_dflash(const ModelConfig& target);

}  // namespace tandem
