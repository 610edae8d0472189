// Gated causal attention over paged KV, for heads of kHeadDim.
//
// For each row, at its position p: q and k get N per head (norm.hpp), then RoPE; k and v are stored at index p;
// out = softmax(q K^T / 16) V * sigmoid(gate) over the indices first_key..p, all read as they are stored.
// Query head j reads KV head j / (query_heads / kv_heads). Whatever else the pages hold, NaN included, has no effect.
// Outside prefill, a row's result has the same bits whatever the batch around it is.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "common/limits.hpp"
#include "common/model/config.hpp"
#include "kernels/views.hpp"

namespace tandem::kernels {

enum class KvType : std::uint8_t {
  kF16,
  /// Each group of kKvGroup values is stored as round(value / scale), with the FP16 scale = largest magnitude / 127.
  /// First q and k are turned by the normalized Sylvester Hadamard matrix, which keeps scores and spreads outliers.
  kInt8,
};

inline constexpr int kKvGroup = 64;

/// The keys and values of one KV head in one page of one layer. Their order inside is the backend's own.
constexpr int head_page_bytes(KvType type) {
  const int vector_bytes = type == KvType::kF16 ? 2 * kHeadDim : kHeadDim + 2 * (kHeadDim / kKvGroup);
  return 2 * kPageTokens * vector_bytes;
}

struct KvPages {
  KvType type = KvType::kInt8;
  std::byte* data = nullptr;   ///< [page][KV head][head_page_bytes], of one layer.
  const int* table = nullptr;  ///< [slot][table_stride]: the page of each kPageTokens indices.
  int table_stride = 0;
};

/// Pair (i, i + kRotaryDim / 2) of a head turns by the FP32 product of the position and frequency i.
using RopeFrequencies = std::array<float, kRotaryDim / 2>;

inline RopeFrequencies rope_frequencies(float theta) {
  RopeFrequencies frequencies{};
  for (std::size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] = 1.0F / std::pow(theta, static_cast<float>(i) / static_cast<float>(frequencies.size()));
  }
  return frequencies;
}

struct Attention {
  Partials projected;  ///< Columns: query and gate of each query head in turn, then all keys, then all values.
  int query_heads = 0;
  int kv_heads = 0;
  const float* query_norm = nullptr;
  const float* key_norm = nullptr;
  float epsilon = 0;
  RopeFrequencies rope{};
  KvPages pages;
  Batch batch;
  int first_key = 0;             ///< 1 for the MTP layer, which has no entry at index 0.
  std::byte* scratch = nullptr;  ///< Backend::attention_scratch_bytes().
  HalfRows out;                  ///< [rows, query_heads * kHeadDim].
};

}  // namespace tandem::kernels
