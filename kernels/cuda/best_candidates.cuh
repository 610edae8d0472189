// A block's choice of the best few among up to kSummarySlice candidates, in a time that hardly grows with their number.
#pragma once

#include "kernels/cuda/device_math.cuh"
#include "kernels/sampling.hpp"

namespace tandem::kernels::cuda {

inline constexpr int kChoiceThreads = 512;
inline constexpr int kThreadItems = kSummarySlice / kChoiceThreads;

/// The index of the thread's item `i` among those of its block.
__device__ __forceinline__ int item_index(int i) { return i * kChoiceThreads + static_cast<int>(threadIdx.x); }

__device__ __forceinline__ Candidate no_candidate() { return {-INFINITY, kNoToken, -INFINITY}; }

/// A score, an inverted token and an item's index, from the highest bits down. So it is larger for the candidate that
/// ranks_before() the other, and differs even between items of the same token. It is 0 for no candidate.
using RankKey = unsigned long long;
static_assert(std::uint64_t{kMaxRanks} * kMaxSummarySlices * kSummarySlice * kSummarySlice <= 1ULL << 32U);

__device__ __forceinline__ RankKey rank_key(const Candidate& candidate, int index) {
  if (candidate.token == kNoToken) return 0;
  const std::uint32_t low = ~static_cast<std::uint32_t>(candidate.token) * kSummarySlice + index;
  return RankKey{to_ordered(candidate.score + 0.0F)} << 32U | low;
}

/// The keys that may be among the best, in no order.
struct Contenders {
  static constexpr int kGroupLanes = kChoiceThreads / kMaxCandidates;

  RankKey group_bests[kMaxCandidates];
  RankKey least;
  int size;
  RankKey keys[kSummarySlice];

  /// All threads call it. The `count` groups of threads with the best keys each have one of at least `least`, so no key
  /// below that can be among the best `count`. Usually few more than `count` are left.
  __device__ __forceinline__ void gather(int count, const RankKey (&own)[kThreadItems], RankKey own_best) {
    const RankKey group_best = warp_reduce<1, kGroupLanes>(own_best, Max{});
    __syncthreads();  // The last call's readers are done.
    group_bests[threadIdx.x / kGroupLanes] = group_best;
    if (threadIdx.x == 0) least = 1, size = 0;
    __syncthreads();
    int better = 0;
#pragma unroll
    for (int first = 0; first < kMaxCandidates; first += kGroupLanes)
      better += group_bests[first + threadIdx.x % kGroupLanes] > group_best ? 1 : 0;
    if (warp_reduce<1, kGroupLanes>(better, Sum{}) == count - 1 && group_best != 0) least = group_best;
    __syncthreads();
#pragma unroll
    for (const RankKey key : own) {
      if (key >= least) keys[atomicAdd(&size, 1)] = key;
    }
    __syncthreads();
  }

  [[nodiscard]] __device__ __forceinline__ int rank_of(RankKey key) const {
    int better = 0;
#pragma unroll 8
    for (int i = 0; i < size; ++i) better += keys[i] > key ? 1 : 0;
    return better;
  }
};

__device__ __forceinline__ Contenders& contenders() {
  __shared__ Contenders of_block;
  return of_block;
}

/// Writes the block's best `count` items in order, for a `count` of up to kMaxCandidates. All threads call it.
/// `item(i)` gives the thread's item `i`, and `logit_at(index)` the logit of any item.
template <typename Item, typename LogitAt>
__device__ __forceinline__ void select_best(int count, Candidate* out, Item item, LogitAt logit_at) {
  if (count == 0) return;
  RankKey keys[kThreadItems];
  RankKey best = 0;
#pragma unroll
  for (int i = 0; i < kThreadItems; ++i) best = max(best, keys[i] = rank_key(item(i), item_index(i)));
  const auto candidate_of = [&](RankKey key) -> Candidate {
    const auto low = static_cast<std::uint32_t>(key);
    return {from_ordered(key >> 32U), static_cast<int>(~low / kSummarySlice), logit_at(low % kSummarySlice)};
  };

  if (count == 1) {
    best = block_reduce(best, Max{}, RankKey{0});
    if (threadIdx.x == 0) *out = best == 0 ? no_candidate() : candidate_of(best);
    return;
  }
  Contenders& all = contenders();
  all.gather(count, keys, best);
  for (int i = threadIdx.x; i < all.size; i += kChoiceThreads) {
    if (const int rank = all.rank_of(all.keys[i]); rank < count) out[rank] = candidate_of(all.keys[i]);
  }
  if (threadIdx.x >= all.size && threadIdx.x < count) out[threadIdx.x] = no_candidate();
}

}  // namespace tandem::kernels::cuda
