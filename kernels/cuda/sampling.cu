// Summaries are made for slices of a row, merged into one for the rank, and merged again across ranks by Pick. A lone
// rank picks straight from its slices.
#include <algorithm>

#include "kernels/cuda/ops.hpp"
#include "kernels/cuda/pick.cuh"

namespace tandem::kernels::cuda {
namespace {

constexpr int kThreads = kChoiceThreads;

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

__global__ void __launch_bounds__(kThreads) merge_slices_kernel(Summarize op, int slices) {
  const RowRequest request = op.requests[blockIdx.x];
  if (request.active) merge(op.scratch + blockIdx.x * kMaxSummarySlices, slices, 1, request, op.summaries[blockIdx.x]);
}

/// Each row has `count` summaries, as merge() takes them. Those of the next row begin `row_stride` later.
__global__ void __launch_bounds__(kThreads)
    pick_kernel(Pick op, const RowSummary* summaries, int count, int stride, int row_stride) {
  const RowRequest request = op.requests[blockIdx.x];
  if (request.active) pick_row(op, blockIdx.x, request, summaries + blockIdx.x * row_stride, count, stride);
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

int summarize_slices(const Context& context, const Summarize& op) {
  const int slices = std::max(1, ceil_div(op.vocabulary.count, kSummarySlice));
  launch(context, slice_kernel, {dim3(slices, op.rows), kThreads}, op);
  return slices;
}

void summarize(const Context& context, const Summarize& op) {
  launch(context, merge_slices_kernel, {dim3(op.rows), kThreads}, op, summarize_slices(context, op));
}

void pick(const Context& context, const Pick& op) {
  launch(context, pick_kernel, {dim3(op.rows), kThreads}, op, op.summaries, op.ranks, op.rows, 1);
}

void sample(const Context& context, const Summarize& own, const Pick& op) {
  const int slices = summarize_slices(context, own);
  launch(context, pick_kernel, {dim3(op.rows), kThreads}, op, own.scratch, slices, 1, kMaxSummarySlices);
}

}  // namespace tandem::kernels::cuda
