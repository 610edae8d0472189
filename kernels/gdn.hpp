// Gated DeltaNet, between its two projections. For each token and value head, with the q and k of key
// head `value head / (value_heads / key_heads)`:
//
//   q, k, v = silu(causal convolution of their raw inputs; the last tap is the current token)
//   q = q / sqrt(sum(q^2) + 1e-6) / sqrt(kGdnHeadDim);  k = k / sqrt(sum(k^2) + 1e-6)
//   beta = sigmoid(b);  alpha = exp(-exp(a_log) * softplus(a + dt_bias))
//   S = alpha S;  S += beta (v - S k) k^T;  o = S q
//   out = o / sqrt(mean(o^2) + epsilon) * norm * silu(z)
//
// A prefill advances the state. A round first replays `replay` rows of the log into the state and stores it; then it
// runs its own rows without storing, and logs them. A token's arithmetic is the same whether it is new or replayed,
// so outside prefill a row's result has the same bits however the tokens before it were grouped into rounds.
//
// A round is all in FP32. A prefill on the GPU rounds the operands of its products to FP16.
#pragma once

#include <cstddef>

#include "common/model/config.hpp"
#include "kernels/views.hpp"

namespace tandem::kernels {

inline constexpr int kGdnChannels = 3 * kGdnHeadDim;  ///< The q, k and v that one value head reads.
inline constexpr float kGdnL2Epsilon = 1e-6F;

/// All zero at the start of a sequence. Each value head has its own copy of its key head's history, so that heads
/// never depend on each other.
struct GdnHeadState {
  float matrix[kGdnHeadDim][kGdnHeadDim];      ///< S[v][k].
  float history[kConvTaps - 1][kGdnChannels];  ///< The last raw inputs, oldest first.
};

/// One token's raw inputs to one value head.
struct alignas(16) GdnLogRow {
  float channels[kGdnChannels];
  float a;
  float b;
};

struct GdnWeights {
  const float* conv = nullptr;     ///< [q, k and v columns][kConvTaps].
  const float* a_log = nullptr;    ///< [value_heads].
  const float* dt_bias = nullptr;  ///< [value_heads].
  const float* norm = nullptr;     ///< [kGdnHeadDim].
  const int* out_heads = nullptr;  ///< Value head j is written as head `out_heads[j]` of `out`.
};

struct Gdn {
  Partials projected;  ///< Columns: q and k of all key heads; v and z of all value heads; then a and b, one per head.
  int key_heads = 0;
  int value_heads = 0;
  GdnWeights weights;
  float epsilon = 0;
  GdnHeadState* states = nullptr;  ///< Head j of slot s is at `s * slot_stride + j`,
  GdnLogRow* logs = nullptr;       ///< and its `log_rows` rows start at `log_rows` times that.
  int slot_stride = 0;
  int log_rows = 0;  ///< At least the width of any round.
  Batch batch;
  float* scratch = nullptr;  ///< gdn_scratch_floats(); only a prefill uses it.
  HalfRows out;              ///< [rows, value_heads * kGdnHeadDim].

  [[nodiscard]] TANDEM_HOST_DEVICE int k_column() const { return key_heads * kGdnHeadDim; }
  [[nodiscard]] TANDEM_HOST_DEVICE int v_column() const { return 2 * k_column(); }
  [[nodiscard]] TANDEM_HOST_DEVICE int z_column() const { return v_column() + value_heads * kGdnHeadDim; }
  [[nodiscard]] TANDEM_HOST_DEVICE int a_column() const { return z_column() + value_heads * kGdnHeadDim; }
  [[nodiscard]] TANDEM_HOST_DEVICE int b_column() const { return a_column() + value_heads; }

  /// The column of `projected`, and the row of `conv`, of one of a value head's kGdnChannels channels.
  [[nodiscard]] TANDEM_HOST_DEVICE int column(int value_head, int channel) const {
    return column(value_head, value_head / (value_heads / key_heads), channel);
  }

  /// The same, for a caller that knows the value head's key head.
  [[nodiscard]] TANDEM_HOST_DEVICE int column(int value_head, int key_head, int channel) const {
    const int part = channel / kGdnHeadDim;
    return part * k_column() + (part == 2 ? value_head : key_head) * kGdnHeadDim + channel % kGdnHeadDim;
  }
};

inline constexpr int kGdnSpanTokens = 16;  ///< That a prefill on the GPU takes in at once.

/// For each token of whole spans: a key head's q, and its k twice, in FP16; a value head's v and 17 factors.
constexpr std::size_t gdn_scratch_floats(int key_heads, int value_heads, int rows) {
  const std::size_t tokens = rows + kGdnSpanTokens - 1;
  return tokens * (key_heads * 3 * kGdnHeadDim / 2 + value_heads * (kGdnHeadDim + kGdnSpanTokens + 1));
}

}  // namespace tandem::kernels
