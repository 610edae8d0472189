// Summaries are made for slices of a row, merged into one for the rank, and merged again across ranks by Pick.
#include <algorithm>
#include <cfloat>

#include "kernels/cuda/best_candidates.cuh"
#include "kernels/cuda/ops.hpp"
#include "kernels/sampling_math.hpp"

namespace tandem::kernels::cuda {
namespace {

constexpr int kThreads = kChoiceThreads;
static_assert(kMaxSummarySlices * kMaxCandidates <= kSummarySlice && kMaxSummarySlices <= kThreads);
static_assert(kMaxTopLogprobs <= kMaxCandidates);

/// Combines each thread's maximum, its sum relative to that, and its view of the target.
__device__ void write_totals(float max, float sum, float target_logit, RowSummary& out) {
  const float all_max = block_reduce(max, Max{}, -FLT_MAX);
  const float all_sum = block_reduce(sum * expf(max - all_max), Sum{}, 0.0F);
  const float all_target = block_reduce(target_logit, Max{}, -INFINITY);
  if (threadIdx.x == 0) out.max = all_max, out.sum = all_sum, out.target_logit = all_target;
}

/// The thread's items of the block's slice, scored by their raw logits. No load is under a branch, so that all are in
/// flight together.
__device__ __forceinline__ void read_logits(const Summarize& op, Candidate (&items)[kThreadItems]) {
  const auto column = [](int i) { return static_cast<int>(blockIdx.x) * kSummarySlice + item_index(i); };
  const int last = max(op.vocabulary.count - 1, 0);
#pragma unroll
  for (int i = 0; i < kThreadItems; ++i) {
    const float logit = op.logits.row(blockIdx.y)[min(column(i), last)];
    items[i] = {logit, op.vocabulary.token(min(column(i), last)), logit};
  }
#pragma unroll
  for (int i = 0; i < kThreadItems; ++i) {
    if (column(i) >= op.vocabulary.count) items[i] = no_candidate();
  }
}

/// Blocks: x is the slice, y the row.
__global__ void __launch_bounds__(kThreads) slice_kernel(Summarize op) {
  Candidate raw[kThreadItems];
  read_logits(op, raw);
  __shared__ RowRequest request;  // In registers it would spill.
  if (threadIdx.x == 0) request = op.requests[blockIdx.y];
  __syncthreads();
  if (!request.active) return;
  RowSummary& out = op.scratch[blockIdx.y * kMaxSummarySlices + blockIdx.x];

  // The penalties read the counts under branches, and so one after another.
  if (has_penalties(request.settings)) {
#pragma unroll
    for (const Candidate& item : raw) {
      if (item.token != kNoToken)
        prefetch_line(op.history.counts + request.slot * op.history.counts_stride + item.token);
    }
  }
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

  const auto select = [&](int count, Candidate* list, auto rescore) {
    select_best(
        count, list, [&](int i) { return raw[i].token == kNoToken ? raw[i] : rescore(raw[i].logit, raw[i].token); },
        [&](int index) { return op.logits.row(blockIdx.y)[blockIdx.x * kSummarySlice + index]; });
  };
  const auto as_it_is = [](float logit, int token) { return Candidate{logit, token, logit}; };
  if (ranks_by_logit(request)) {
    select(candidate_count(request), out.candidates, as_it_is);
  } else {
    const float cutoff = needs_cutoff(request.settings) ? op.cutoffs[blockIdx.y] : 0;
    select(candidate_count(request), out.candidates, [&](float logit, int token) {
      if (!is_allowed(token, request, op.history)) return no_candidate();
      return Candidate{candidate_score(logit, token, request, op.history, cutoff), token, logit};
    });
  }

  // These lists are rare, so they read the logits again: keeping those would spill registers.
  if (request.top_logprobs > 0) {
    read_logits(op, raw);
    select(request.top_logprobs, out.top, as_it_is);
  }
  if (unmasked_count(request) > 0) {
    read_logits(op, raw);
    select(unmasked_count(request), out.unmasked, [&](float logit, int token) {
      return Candidate{adjusted(logit, token, request, op.history), token, logit};
    });
  }
}

/// Merges `count` summaries that lie `stride` apart.
__device__ void merge(const RowSummary* parts, int count, int stride, const RowRequest& request, RowSummary& out) {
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
  select_best(
      1, list, [&](int i) { return i == 0 ? mine : no_candidate(); }, [&](int index) { return list[index].logit; });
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
