// Summaries are made for slices of a row, merged into one for the rank, and merged again across ranks by Pick.
#include <algorithm>
#include <cfloat>

#include "kernels/cuda/device_math.cuh"
#include "kernels/cuda/ops.hpp"
#include "kernels/sampling_math.hpp"

namespace tandem::kernels::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kThreadItems = kSummarySlice / kThreads;
static_assert(kMaxSummarySlices * kMaxCandidates <= kSummarySlice && kMaxSummarySlices <= kThreads);

using Key = unsigned long long;

__device__ Candidate no_candidate() { return {-INFINITY, kNoToken, -INFINITY}; }

/// Larger for the candidate that ranks_before() the other; 0 for none.
__device__ Key key_of(const Candidate& candidate) {
  if (candidate.token == kNoToken) return 0;
  return Key{to_ordered(candidate.score + 0.0F)} << 32U | ~static_cast<std::uint32_t>(candidate.token);
}

/// Writes the block's best `count` items in order. `item(i)` gives item `i * kThreads + threadIdx.x`.
template <typename Item>
__device__ __forceinline__ void select_best(int count, Candidate* out, Item item) {
  if (count == 0) return;
  Key keys[kThreadItems];
  float logits[kThreadItems];
  Key mine = 0;
#pragma unroll
  for (int i = 0; i < kThreadItems; ++i) {
    const Candidate candidate = item(i);
    keys[i] = key_of(candidate);
    logits[i] = candidate.logit;
    mine = max(mine, keys[i]);
  }
  for (int rank = 0; rank < count; ++rank) {
    const Key winner = block_reduce(mine, Max{}, Key{0});
    if (winner == 0 && threadIdx.x == 0) out[rank] = no_candidate();
    if (winner == 0 || winner != mine) continue;
    mine = 0;
#pragma unroll
    for (int i = 0; i < kThreadItems; ++i) {
      if (keys[i] == winner) out[rank] = {from_ordered(winner >> 32U), static_cast<int>(~winner), logits[i]};
      if (keys[i] < winner) mine = max(mine, keys[i]);
    }
  }
}

/// Combines each thread's maximum, its sum relative to that, and its view of the target.
__device__ void write_totals(float max, float sum, float target_logit, RowSummary& out) {
  const float all_max = block_reduce(max, Max{}, -FLT_MAX);
  const float all_sum = block_reduce(sum * expf(max - all_max), Sum{}, 0.0F);
  const float all_target = block_reduce(target_logit, Max{}, -INFINITY);
  if (threadIdx.x == 0) out.max = all_max, out.sum = all_sum, out.target_logit = all_target;
}

/// The thread's item `i` of the block's slice, scored by its raw logit.
__device__ __forceinline__ Candidate read_logit(const Summarize& op, int i) {
  const int column = blockIdx.x * kSummarySlice + i * kThreads + threadIdx.x;
  if (column >= op.vocabulary.count) return no_candidate();
  const float logit = op.logits.row(blockIdx.y)[column];
  return {logit, op.vocabulary.token(column), logit};
}

/// Blocks: x is the slice, y the row.
__global__ void __launch_bounds__(kThreads) slice_kernel(Summarize op) {
  const RowRequest request = op.requests[blockIdx.y];
  if (!request.active) return;
  RowSummary& out = op.scratch[blockIdx.y * kMaxSummarySlices + blockIdx.x];

  // This list is rare, so it reads the logits for itself: sharing them with the others would spill registers.
  select_best(unmasked_count(request), out.unmasked, [&](int i) {
    Candidate item = read_logit(op, i);
    if (item.token != kNoToken) item.score = adjusted(item.logit, item.token, request, op.history);
    return item;
  });

  Candidate raw[kThreadItems];
#pragma unroll
  for (int i = 0; i < kThreadItems; ++i) raw[i] = read_logit(op, i);
  float max = -FLT_MAX;
  float sum = 0;
  float target_logit = -INFINITY;
#pragma unroll
  for (const Candidate& item : raw) max = fmaxf(max, item.logit);
#pragma unroll
  for (const Candidate& item : raw) {
    if (item.token != kNoToken) sum += isfinite(item.logit) ? expf(item.logit - max) : NAN;
    if (item.token == request.target) target_logit = item.logit;
  }
  write_totals(max, sum, target_logit, out);

  select_best(request.top_logprobs, out.top, [&](int i) { return raw[i]; });
  const float cutoff = needs_cutoff(request.settings) ? op.cutoffs[blockIdx.y] : 0;
  select_best(candidate_count(request), out.candidates, [&](int i) {
    Candidate item = raw[i];
    if (item.token == kNoToken || !is_allowed(item.token, request, op.history)) return no_candidate();
    item.score = candidate_score(item.logit, item.token, request, op.history, cutoff);
    return item;
  });
}

/// Merges `count` summaries that lie `stride` apart.
__device__ void merge(const RowSummary* parts, int count, int stride, const RowRequest& request, RowSummary& out) {
  const RowSummary* mine = threadIdx.x < count ? parts + threadIdx.x * stride : nullptr;
  write_totals(mine != nullptr ? fmaxf(mine->max, -FLT_MAX) : -FLT_MAX, mine != nullptr ? mine->sum : 0,
               mine != nullptr ? mine->target_logit : -INFINITY, out);
  const auto merge_lists = [&](int length, Candidate* merged, auto list_of) {
    select_best(length, merged, [&](int i) {
      const int index = i * kThreads + threadIdx.x;
      return index < count * length ? list_of(parts[index / length * stride])[index % length] : no_candidate();
    });
  };
  merge_lists(request.top_logprobs, out.top, [](const RowSummary& part) { return part.top; });
  merge_lists(candidate_count(request), out.candidates, [](const RowSummary& part) { return part.candidates; });
  merge_lists(unmasked_count(request), out.unmasked, [](const RowSummary& part) { return part.unmasked; });
}

__global__ void __launch_bounds__(kThreads) merge_slices_kernel(Summarize op, int slices) {
  const RowRequest request = op.requests[blockIdx.x];
  if (request.active) merge(op.scratch + blockIdx.x * kMaxSummarySlices, slices, 1, request, op.summaries[blockIdx.x]);
}

/// How many of a sorted short list pass the filters. All threads call it; those that stand for a candidate get the
/// count.
__device__ int count_passing(const RowRequest& request, const Candidate* list) {
  __shared__ float odds[kMaxCandidates];
  const int count = candidate_count(request);
  if (threadIdx.x < count) odds[threadIdx.x] = relative_odds(list[threadIdx.x].score, list[0].score, request.settings);
  __syncthreads();
  return threadIdx.x < count ? passing_count(odds, count, request.settings) : 1;
}

/// Applies top-p, min-p and the mask to the short list, adds the noise, and moves the winner to the front.
__device__ void draw_from_short_list(const RowRequest& request, RowSummary& all) {
  Candidate* list = all.candidates;
  Candidate mine = threadIdx.x < candidate_count(request) ? list[threadIdx.x] : no_candidate();
  bool passes = request.masked && !ranks_before(all.unmasked[count_passing(request, all.unmasked) - 1], mine);
  if (__syncthreads_or(passes) == 0) passes = threadIdx.x < count_passing(request, list);
  if (passes) {
    mine.score = with_noise(mine.score, mine.token, request);
  } else {
    mine = no_candidate();
  }
  select_best(1, list, [&](int i) { return i == 0 ? mine : no_candidate(); });
  __syncthreads();
}

__global__ void __launch_bounds__(kThreads) pick_kernel(Pick op) {
  __shared__ RowSummary all;
  const int row = blockIdx.x;
  const RowRequest request = op.requests[row];
  if (!request.active) return;
  merge(op.summaries + row, op.ranks, op.rows, request, all);
  __syncthreads();
  const bool scored = request.target >= 0;
  if (!scored && has_short_list(request.settings)) draw_from_short_list(request, all);

  RowSample& sample = op.samples[row];
  const float normalizer = log_sum_exp(&all, 1, 0);
  if (threadIdx.x < request.top_logprobs) {
    sample.top_tokens[threadIdx.x] = all.top[threadIdx.x].token;
    sample.top_logprobs[threadIdx.x] = all.top[threadIdx.x].logit - normalizer;
  }
  if (threadIdx.x != 0) return;
  const int token = scored ? request.target : all.candidates[0].token;
  const bool valid = isfinite(normalizer) && token != kNoToken;
  sample.token = valid ? token : -1;
  sample.logprob = (scored ? all.target_logit : all.candidates[0].logit) - normalizer;
  op.tokens[row] = valid ? token : 0;
  if (request.store_at >= 0) op.round_tokens[request.store_at] = op.tokens[row];
}

__global__ void count_tokens_kernel(CountTokens op) {
  for (int i = threadIdx.x; i < op.size; i += kThreads) {
    if (op.indices[i] >= 0) atomicAdd(op.counts + op.indices[i], 1);
  }
}

}  // namespace

void count_tokens(const Context& context, const CountTokens& op) {
  launch(context, count_tokens_kernel, {dim3(1), kThreads}, op);
}

void summarize(const Context& context, const Summarize& op) {
  const int slices = std::max(1, ceil_div(op.vocabulary.count, kSummarySlice));
  launch(context, slice_kernel, {dim3(slices, op.rows), kThreads}, op);
  launch(context, merge_slices_kernel, {dim3(op.rows), kThreads}, op, slices);
}

void pick(const Context& context, const Pick& op) { launch(context, pick_kernel, {dim3(op.rows), kThreads}, op); }

}  // namespace tandem::kernels::cuda
