// One rank's share of a DFlash2 drafter. Heads, MLP width and the taps' columns are cut evenly; the rest is replicated.
#pragma once

#include <vector>

#include "common/model/dflash_file.hpp"
#include "worker/model/shard_loader.hpp"

namespace tandem::worker {

// The drafter's activations overflow FP16: the attention output alone reaches 10,000 before its convolution. So where
// they are FP16, they are carried times these powers of two. The residual and the convolutions are FP32.
inline constexpr float kTapScale = 0x1p-4F;     ///< Of the taps, and so of `fc`'s output.
inline constexpr float kOutputScale = 0x1p-8F;  ///< Of a sublayer's output, as the ranks exchange it.
inline constexpr float kInnerScale = 0x1p-12F;  ///< Of the SwiGLU product.

struct DflashShape {
  /// Throws Error if the drafter cannot be cut into `ranks` parts.
  DflashShape(DflashConfig whole, int rank, int ranks);

  DflashConfig config;
  int ranks;

  // On this rank:
  int query_heads;
  int kv_heads;
  int mlp_size;
  int tap_columns;  ///< Of all the taps side by side.
  int first_tap_column;

  [[nodiscard]] int dynamic_width() const { return 2 * kDflashConvTaps * config.hidden_size / config.conv_group; }
  [[nodiscard]] int widest_product() const;
};

/// Attention or an MLP, between the two sides of its convolution.
struct DflashSublayer {
  const float* norm = nullptr;
  const kernels::Weights* dynamic_kernel = nullptr;
  const float* base_kernel = nullptr;
  const kernels::Weights* in = nullptr;  ///< Queries, keys and values; or gate and up.
  const kernels::Weights* out = nullptr;
};

struct DflashLayer {
  DflashSublayer attention;
  const float* query_norm = nullptr;
  DflashSublayer mlp;
};

/// Norms are zero-centred, as the kernels take them.
struct DflashWeights {
  const kernels::Weights* fc = nullptr;
  const float* context_norm = nullptr;
  const kernels::Weights* context_keys = nullptr;  ///< A second copy of every layer's keys and values, as one product.
  const float* key_norms = nullptr;                ///< Of all layers.
  const float* frequencies = nullptr;              ///< RoPE's.
  std::vector<DflashLayer> layers;
  const float* final_norm = nullptr;
  const kernels::Weights* selector = nullptr;
  const kernels::Weights* predecessors = nullptr;  ///< Tables, padded to kMaxSelectorRank columns.
  const kernels::Weights* successors = nullptr;
};

/// Unless `as_stored`, matrices of 8 bits or more are rounded to 4. `file` must outlive the weights.
DflashWeights load_dflash(ShardLoader& loader, const DflashFile& file, const DflashShape& shape, bool as_stored);

}  // namespace tandem::worker
