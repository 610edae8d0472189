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

#include "common/kv_type.hpp"
#include "common/limits.hpp"
#include "common/model/config.hpp"
#include "kernels/rope.hpp"
#include "kernels/views.hpp"

namespace tandem::kernels {

using tandem::kKvTypeNames;
using tandem::KvType;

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
  int first_key = 0;             ///< 1 for a layer that has no entry at index 0.
  std::byte* scratch = nullptr;  ///< Backend::attention_scratch_bytes().
  HalfRows out;                  ///< [rows, query_heads * kHeadDim].
  /// A prefill's position, as in its sequence, or -1. The host cannot read the sequence, and needs it to choose a
  /// route.
  int prefill_position = -1;
  bool store_only = false;  ///< Stores the keys and values, and leaves `out` as it is.
};

}  // namespace tandem::kernels
