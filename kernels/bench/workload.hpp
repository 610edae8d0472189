// The ops of a forward pass, each with inputs like those that the 27B model gives it.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "kernels/bench/card.hpp"
#include "kernels/bench/random_matrix.hpp"

namespace tandem::kernels::bench {

/// One rank's part of Qwen3.5-27B.
struct Geometry {
  static constexpr int kHidden = 5120;
  static constexpr int kGdnLayers = 48;
  static constexpr int kAttentionLayers = 16;
  static constexpr int kLayers = kGdnLayers + kAttentionLayers;

  int ranks = 1;
  int mlp = 17408 / ranks;
  int vocabulary = 248320 / ranks;
  int query_heads = 24 / ranks;
  int kv_heads = 4 / ranks;
  int key_heads = 16 / ranks;
  int value_heads = 48 / ranks;

  [[nodiscard]] MatrixShape gate_up() const { return {2 * mlp, kHidden, WeightRole::kGated}; }
  [[nodiscard]] MatrixShape down() const { return {kHidden, mlp}; }
  [[nodiscard]] MatrixShape gdn_in() const {
    return {2 * (key_heads + value_heads) * kGdnHeadDim + 2 * value_heads, kHidden};
  }
  [[nodiscard]] MatrixShape attention_in() const { return {2 * (query_heads + kv_heads) * kHeadDim, kHidden}; }
  [[nodiscard]] MatrixShape mixer_out() const { return {kHidden, query_heads * kHeadDim}; }
  [[nodiscard]] MatrixShape head() const { return {vocabulary, kHidden, WeightRole::kTable}; }
};

/// The rows of one call.
struct Rows {
  int sequences = 1;
  int width = 1;
  bool prefill = false;
  int depth = 0;  ///< Tokens that each sequence has before them.

  [[nodiscard]] int count() const { return sequences * width; }
  /// Such as "5" or "8x5".
  [[nodiscard]] std::string name() const {
    return (sequences > 1 ? std::to_string(sequences) + "x" : "") + std::to_string(width);
  }
};

struct Measurement {
  double microseconds = 0;
  double bytes = 0;  ///< The least that the op must move.
  double flops = 0;  ///< Of its matrix products; 0 if it has none.
  /// For the same product on FP16 weights.
  std::optional<double> cublas_microseconds = std::nullopt;

  [[nodiscard]] double gigabytes_per_second() const { return bytes / microseconds / 1e3; }
  [[nodiscard]] double teraflops() const { return flops / microseconds / 1e6; }
};

/// Weights, KV and recurrent states are cold. Activations stay in L2 where they fit, as they do in a pass.
class Workload {
 public:
  virtual ~Workload() = default;

  virtual Measurement measure(const Rows& rows) = 0;
  /// Whether it takes no more than kMaxRoundRows rows.
  [[nodiscard]] virtual bool rounds_only() const { return false; }
};

std::unique_ptr<Workload> make_product(Card& card, const MatrixShape& shape, const std::vector<BlockType>& types);

// These three read the planes that a product of Q4_K weights leaves.
std::unique_ptr<Workload> make_add_norm(Card& card, const Geometry& model);
/// A round replays as many rows as it has.
std::unique_ptr<Workload> make_gdn(Card& card, const Geometry& model);
std::unique_ptr<Workload> make_attention(Card& card, const Geometry& model, KvType type);

/// Summarize and Pick. A `top_k` of 1 is greedy.
std::unique_ptr<Workload> make_sampling(Card& card, const Geometry& model, int top_k);

}  // namespace tandem::kernels::bench
