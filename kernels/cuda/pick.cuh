// The steps from summaries to a row's token. Each is called by a whole block of kChoiceThreads.
#pragma once

#include <cfloat>

#include "kernels/cuda/best_candidates.cuh"
#include "kernels/sampling_math.hpp"

namespace tandem::kernels::cuda {

static_assert(kMaxSummarySlices * kMaxCandidates <= kSummarySlice && kMaxSummarySlices <= kChoiceThreads);
static_assert(kMaxTopLogprobs <= kMaxCandidates);

/// Combines each thread's maximum, its sum relative to that, and its view of the target.
__device__ inline void write_totals(float max, float sum, float target_logit, RowSummary& out) {
  const float all_max = block_reduce(max, Max{}, -FLT_MAX);
  const float all_sum = block_reduce(sum * expf(max - all_max), Sum{}, 0.0F);
  const float all_target = block_reduce(target_logit, Max{}, -INFINITY);
  if (threadIdx.x == 0) out.max = all_max, out.sum = all_sum, out.target_logit = all_target;
}

/// Merges `count` summaries that lie `stride` apart.
__device__ inline void merge(const RowSummary* parts, int count, int stride, const RowRequest& request,
                             RowSummary& out) {
  const RowSummary* mine = threadIdx.x < count ? parts + threadIdx.x * stride : nullptr;
  write_totals(mine != nullptr ? fmaxf(mine->max, -FLT_MAX) : -FLT_MAX, mine != nullptr ? mine->sum : 0,
               mine != nullptr ? mine->target_logit : -INFINITY, out);
  const auto merge_lists = [&](int length, Candidate* merged, auto list_of) {
    const auto entry = [&](int index) { return list_of(parts[index / length * stride])[index % length]; };
    select_best(
        length, merged, [&](int i) { return item_index(i) < count * length ? entry(item_index(i)) : no_candidate(); },
        [&](int index) { return entry(index).logit; });
  };
  merge_lists(request.top_logprobs, out.top, [](const RowSummary& part) { return part.top; });
  merge_lists(candidate_count(request), out.candidates, [](const RowSummary& part) { return part.candidates; });
  merge_lists(unmasked_count(request), out.unmasked, [](const RowSummary& part) { return part.unmasked; });
}

/// How many of a sorted short list pass the filters. All threads call it; those that stand for a candidate get the
/// count.
__device__ inline int count_passing(const RowRequest& request, const Candidate* list) {
  __shared__ float odds[kMaxCandidates];
  const int count = candidate_count(request);
  if (threadIdx.x < count) odds[threadIdx.x] = relative_odds(list[threadIdx.x].score, list[0].score, request.settings);
  __syncthreads();
  return threadIdx.x < count ? passing_count(odds, count, request.settings) : 1;
}

/// Applies top-p, min-p and the mask to the short list, adds the noise, and moves the winner to the front.
__device__ inline void draw_from_short_list(const RowRequest& request, RowSummary& all) {
  Candidate* list = all.candidates;
  Candidate mine = threadIdx.x < candidate_count(request) ? list[threadIdx.x] : no_candidate();
  bool passes = request.masked && !ranks_before(all.unmasked[count_passing(request, all.unmasked) - 1], mine);
  if (__syncthreads_or(passes) == 0) passes = threadIdx.x < count_passing(request, list);
  if (passes) {
    mine.score = with_noise(mine.score, mine.token, request);
  } else {
    mine = no_candidate();
  }
  select_best(
      1, list, [&](int i) { return i == 0 ? mine : no_candidate(); }, [&](int index) { return list[index].logit; });
  __syncthreads();
}

/// Pick for one active row, from summaries as merge() takes them.
__device__ inline void pick_row(const Pick& op, int row, const RowRequest& request, const RowSummary* parts, int count,
                                int stride) {
  __shared__ RowSummary all;
  merge(parts, count, stride, request, all);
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

}  // namespace tandem::kernels::cuda
