#pragma once

#include <cstdint>
#include <vector>

namespace tandem {

// Every Qwen3.5, 3.6 and 3.8 shares these, so the kernels are built for them and the readers refuse others.
inline constexpr int kHeadDim = 256;     ///< Of an attention head.
inline constexpr int kRotaryDim = 64;    ///< The leading part of an attention head that RoPE turns.
inline constexpr int kGdnHeadDim = 128;  ///< Of a Gated DeltaNet (GDN) key or value head.
inline constexpr int kConvTaps = 4;

enum class LayerKind : std::uint8_t { kGdn, kAttention };

/// The geometry of the vision tower.
struct VisionConfig {
  int depth = 0;  ///< Blocks; 0 if there is no tower.
  int width = 0;
  int mlp_size = 0;
  int heads = 0;
  int positions = 0;  ///< Rows of the position table, which is a square.
  int output_size = 0;
  float epsilon = 1e-6F;
};

/// A mixture of experts takes the place of each layer's MLP. A router chooses some of them for each token, and one
/// more, the shared expert, serves every token.
struct ExpertConfig {
  static constexpr int kMostExperts = 256;
  static constexpr int kMostChosen = 15;

  int count = 0;  ///< Without the shared one; 0 in a dense model.
  int chosen = 0;
};

/// The geometry of the text model.
struct ModelConfig {
  int hidden_size = 0;
  int mlp_size = 0;    ///< Or that of each expert.
  int vocab_rows = 0;  ///< Rows of the embedding and the head, padding included.
  int query_heads = 0;
  int kv_heads = 0;
  int gdn_key_heads = 0;
  int gdn_value_heads = 0;
  int max_positions = 0;  ///< That it was trained on, before YaRN stretches them.
  float rms_epsilon = 0;
  float rope_theta = 0;
  bool tied_embeddings = false;  ///< There is no `lm_head.weight`; the embedding serves as the head.
  bool has_mtp = false;          ///< The multi-token prediction layer's tensors are present.
  std::vector<LayerKind> layers;
  VisionConfig vision{};  ///< Of a tower in the same file, whose tensors are named `visual.*`.
  /// There is an `mtp.draft_head.weight`: a cheaper head of the same shape, valid in the rows TextAssets::draft_tokens.
  bool has_draft_head = false;
  float yarn_factor = 1;  ///< That the file asks for, which is the default of --yarn-factor.
  ExpertConfig experts{};
};

}  // namespace tandem
