// What --kvmem ranks pages by: the cosine of each page's mean key with a question's mean query. Both take only the
// dimensions that RoPE does not turn, so a score is the same at any distance, and a page can be summed up from what it
// stores, without knowing its positions.
#pragma once

#include "kernels/attention.hpp"

namespace tandem::kernels {

inline constexpr int kContentDims = kHeadDim - kRotaryDim;

/// Writes the mean key of each KV head of each full page, scaled to length 1 unless it is 0.
struct MeanKeys {
  KvPages layer;  ///< Its table is not read.
  int kv_heads = 0;
  const int* pages = nullptr;  ///< [count].
  int count = 0;
  float* out = nullptr;  ///< [count][out_stride], each starting with [KV head][kContentDims].
  int out_stride = 0;
};

/// Adds the queries of some rows, after N, to the sum of the KV head that they read.
struct SumQueries {
  Partials projected;  ///< As for Attention.
  int query_heads = 0;
  int kv_heads = 0;
  const float* query_norm = nullptr;
  float epsilon = 0;
  int first_row = 0;
  int rows = 0;
  float* sums = nullptr;  ///< [KV head][kContentDims].
};

}  // namespace tandem::kernels
