// What attention's two routes share. Both start from prepared queries, and leave unfinished sums to be merged.
#pragma once

#include "kernels/cuda/kv_page.cuh"
#include "kernels/cuda/ops.hpp"

namespace tandem::kernels::cuda {

inline constexpr float kScoreToLog2 = 1.44269504F / 16;
/// Finite, so that a split with every key masked yields zeros and not NaN.
inline constexpr float kLowestMax = -1e30F;
/// The largest probability is 2^12, which keeps small ones normal in FP16.
inline constexpr float kProbabilityLog2 = 12;

/// The start of Attention::scratch. A *vector* is one query head of one row.
struct AttentionScratch {
  Half* queries;  ///< [vector][kHeadDim].
  float* sums;    ///< [vector][split][kHeadDim], not yet divided by the weight.
  float2* stats;  ///< [vector][split]: the largest score as a power of 2, and the sum of probabilities.
  int splits;
  std::byte* end;  ///< A multiple of 256 bytes from the start.

  AttentionScratch(const Attention& op, int splits) : splits(splits) {
    const std::size_t vectors = std::size_t{1} * op.batch.rows() * op.query_heads;
    queries = reinterpret_cast<Half*>(op.scratch);
    sums = reinterpret_cast<float*>(queries + vectors * kHeadDim);
    stats = reinterpret_cast<float2*>(sums + vectors * splits * kHeadDim);
    end = reinterpret_cast<std::byte*>(stats + round_up<std::size_t>(vectors * splits, 32));
  }
};

/// Vectors lie as [KV head][row][query head of its group], so those that read the same keys are adjacent.
__device__ __forceinline__ int vector_index(const Attention& op, int row, int query_head) {
  const int group = op.query_heads / op.kv_heads;
  return (query_head / group * op.batch.rows() + row) * group + query_head % group;
}

/// What a page's values of one key are multiplied by, or in FP16 masked with, in kKvGroups parts.
template <typename Page>
struct ValueFactors {
  std::uint32_t parts[kKvGroups] = {};

  __device__ __forceinline__ void load(const Page& page, int token) {
#pragma unroll
    for (int i = 0; i < kKvGroups; ++i) {
      parts[i] = 0xFFFF;
      if constexpr (Page::kQuantized) parts[i] = page.value_scales[i][token];
    }
  }

  /// Writes column `key` of [group of dimensions][key]: zeros if the key is not visible, whatever its page holds.
  template <int kGroups, int kPieces>
  __device__ __forceinline__ void store(uint4 (&to)[kGroups][kPieces], int key, bool visible) const {
    constexpr int kGroup = Page::Values::kGroup;
#pragma unroll
    for (int dim = 0; dim < kHeadDim; dim += kGroup) {
      reinterpret_cast<std::uint16_t*>(to[dim / kGroup])[key] =
          visible ? parts[dim / kKvGroup] >> (dim % kKvGroup / kGroup * 16) : 0;
    }
  }
};

/// Stores the batch's keys and values, and writes its finished queries.
void prepare_attention(const Context& context, const Attention& op, Half* queries);
/// Adds each vector's splits, and writes the gated result.
void merge_attention(const Context& context, const Attention& op, const AttentionScratch& scratch);

}  // namespace tandem::kernels::cuda
