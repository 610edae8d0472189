// Gated causal attention over paged KV, for heads of kHeadDim.
//
// For each row, at its index p: q and k get N per head (norm.hpp), then RoPE (rope.hpp); k and v are stored at p;
// out = softmax(q K^T / 16) V * sigmoid(gate) over the indices first_key..p, all read as they are stored.
// Query head j reads KV head j / (query_heads / kv_heads). Outside prefill, a row's result has the same bits whatever
// the batch around it is.
//
// What the pages hold before first_key or after a sequence's last row has no effect, even if it is NaN. The rows are
// taken to be finite: a NaN in one may reach the sequence's earlier rows in the pass, or be lost when it is quantized.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "common/limits.hpp"
#include "common/model/config.hpp"
#include "kernels/rope.hpp"
#include "kernels/views.hpp"

namespace tandem::kernels {

/// In all but kF16, a value is a code times its group's FP16 scale, and q and k are first turned by the normalized
/// Sylvester Hadamard matrix, which keeps scores and spreads outliers.
enum class KvType : std::uint8_t {
  kF16,
  /// Keys and values in groups of kKvGroup, as round(value / scale), with the scale = largest magnitude / 127.
  kInt8,
  /// Keys as in kInt8. Values in groups of kValue4Group, as round(value / scale) within -8..7, where the scale is the
  /// value of the largest magnitude (the positive one in a tie) / -8.
  kRk8V4,
  /// Values as in kRk8V4. Keys in groups of kKvGroup, as the nearest of key_levels() to value * kLevelsPerRms / the
  /// group's root mean square. The scale is sum(value^2) / sum(value * level), so that scores do not shrink.
  kRk4V4,
};

/// As --kv-dtype has them, in the order of KvType.
inline constexpr std::array<std::string_view, 4> kKvTypeNames{"f16", "int8", "rk8v4", "rk4v4"};

inline constexpr int kKvGroup = 64;
inline constexpr int kValue4Group = 32;

/// The Lloyd-Max levels for a normal distribution, as bytes.
constexpr std::array<int, 16> key_levels() {
  return {-127, -96, -75, -58, -44, -31, -18, -6, 6, 18, 31, 44, 58, 75, 96, 127};
}
inline constexpr float kLevelsPerRms = 46.5F;

/// The keys and values of one KV head in one page of one layer. Their order inside is the backend's own.
constexpr int head_page_bytes(KvType type) {
  const auto bytes = [](int bits, int group) { return kPageTokens * (kHeadDim * bits / 8 + 2 * (kHeadDim / group)); };
  if (type == KvType::kF16) return 2 * kPageTokens * kHeadDim * 2;
  return bytes(type == KvType::kRk4V4 ? 4 : 8, kKvGroup) +
         (type == KvType::kInt8 ? bytes(8, kKvGroup) : bytes(4, kValue4Group));
}

struct KvPages {
  KvType type = KvType::kInt8;
  std::byte* data = nullptr;   ///< [page][KV head][head_page_bytes], of one layer.
  const int* table = nullptr;  ///< [slot][table_stride]: the page of each kPageTokens indices.
  int table_stride = 0;
};

struct Attention {
  Partials projected;  ///< Columns: query and gate of each query head in turn, then all keys, then all values.
  int query_heads = 0;
  int kv_heads = 0;
  const float* query_norm = nullptr;
  const float* key_norm = nullptr;
  float epsilon = 0;
  Rope rope;
  KvPages pages;
  Batch batch;
  int first_key = 0;             ///< 1 for the MTP layer, which has no entry at index 0.
  std::byte* scratch = nullptr;  ///< Backend::attention_scratch_bytes().
  HalfRows out;                  ///< [rows, query_heads * kHeadDim].
};

}  // namespace tandem::kernels
