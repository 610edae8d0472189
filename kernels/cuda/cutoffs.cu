// Top-k and top-p over a whole row, by bisection on the bits of the cutoff: no sorting, and sums in a fixed order.
#include "kernels/cuda/device_math.cuh"
#include "kernels/cuda/ops.hpp"
#include "kernels/sampling_math.hpp"

namespace tandem::kernels::cuda {
namespace {

constexpr int kThreads = 1024;

/// Calls `visit(token, logit)` for this thread's share of the block's row.
template <typename Visitor>
__device__ __forceinline__ void for_each_logit(const FindCutoffs& op, Visitor visit) {
  for (int rank = 0; rank * op.rank_tokens < op.vocab_size; ++rank) {
    float* logits = op.logits + (std::size_t{1} * rank * op.rows + blockIdx.x) * op.stride;
    const int count = min(op.rank_tokens, op.vocab_size - rank * op.rank_tokens);
#pragma unroll 8
    for (int column = threadIdx.x; column < count; column += kThreads)
      visit(rank * op.rank_tokens + column, logits[column]);
  }
}

template <typename Weight>
__device__ float weight_from(const FindCutoffs& op, float cutoff, Weight weight) {
  float sum = 0;
  for_each_logit(op, [&](int /*token*/, float logit) { sum += logit >= cutoff ? weight(logit) : 0; });
  return block_reduce(sum, Sum{}, 0.0F);
}

/// The highest cutoff up to `best` that keeps at least the weight `needed`.
template <typename Weight>
__device__ float highest_cutoff(const FindCutoffs& op, float best, float needed, Weight weight) {
  std::uint32_t low = to_ordered(-INFINITY);
  std::uint32_t high = to_ordered(best);
  while (low < high) {
    const std::uint32_t middle = high - (high - low) / 2;
    if (weight_from(op, from_ordered(middle), weight) >= needed) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return from_ordered(low);
}

/// The lowest logit that passes the filters, where `best` is the row's highest.
__device__ float lowest_passing(const FindCutoffs& op, const SamplingSettings& settings, float best) {
  const auto odds = [&](float logit) { return relative_odds(logit, best, settings); };

  float cutoff = -INFINITY;
  if (settings.top_k > 0)
    cutoff = highest_cutoff(op, best, static_cast<float>(settings.top_k), [](float) { return 1.0F; });
  if (settings.top_p < 1)
    cutoff = fmaxf(cutoff, highest_cutoff(op, best, settings.top_p * weight_from(op, cutoff, odds), odds));
  float lowest = best;
  for_each_logit(op, [&](int /*token*/, float logit) {
    if (logit >= cutoff && odds(logit) >= settings.min_p) lowest = fminf(lowest, logit);
  });
  return -block_reduce(-lowest, Max{}, -INFINITY);
}

__global__ void __launch_bounds__(kThreads) cutoffs_kernel(FindCutoffs op) {
  const RowRequest request = op.requests[blockIdx.x];
  if (!request.active || !needs_cutoff(request.settings)) return;

  float best = -INFINITY;
  for_each_logit(
      op, [&](int token, float& logit) { best = fmaxf(best, logit = adjusted(logit, token, request, op.history)); });
  float cutoff = lowest_passing(op, request.settings, block_reduce(best, Max{}, -INFINITY));
  if (request.masked) {
    best = -INFINITY;
    for_each_logit(op, [&](int token, float& logit) {
      if (!is_allowed(token, request, op.history)) logit = -INFINITY;
      best = fmaxf(best, logit);
    });
    best = block_reduce(best, Max{}, -INFINITY);
    if (best < cutoff) cutoff = lowest_passing(op, request.settings, best);
  }
  if (threadIdx.x == 0) op.cutoffs[blockIdx.x] = cutoff;
}

}  // namespace

void find_cutoffs(const Context& context, const FindCutoffs& op) {
  launch(context, cutoffs_kernel, {dim3(op.rows), kThreads}, op);
}

}  // namespace tandem::kernels::cuda
