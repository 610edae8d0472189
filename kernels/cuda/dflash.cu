// The DFlash2 drafter's convolutions and its selector.
#include "kernels/cuda/dflash_ops.hpp"
#include "kernels/cuda/norm.cuh"
#include "kernels/dflash_math.hpp"

namespace tandem::kernels::cuda {
namespace {

constexpr int kPlaces = kMaxSelectorCandidates;
constexpr int kMergeThreads = kMaxRanks * kPlaces;
constexpr int kSelectThreads = kPlaces * kWarpSize;
static_assert(kMaxSelectorRank == kWarpSize * kThreadColumns && kMaxSequenceRows <= kPlaces && kDflashConvTaps == 2);

__global__ void __launch_bounds__(kMaxRowThreads) scale_rows_kernel(ScaleRows op, unsigned long long* saturations) {
  if (thread_column() >= op.width) return;
  Columns x = Columns::load(op.x, blockIdx.x, thread_column());
  x *= op.factor;
  *reinterpret_cast<uint4*>(op.out.row(blockIdx.x) + thread_column()) = narrow(x, saturations);
}

/// Adds one tap of the thread's columns to `sum`. `kernel` counts the taps of both sides.
__device__ __forceinline__ void add_tap(Columns& sum, const Convolution& op, const float* dynamic, int kernel,
                                        const Columns& x) {
  const Columns base = Columns::load(op.base + kernel * op.width + thread_column());
  const float shift = dynamic[kernel * op.groups() + thread_column() / op.group];
#pragma unroll
  for (int i = 0; i < kThreadColumns; ++i) sum[i] = fmaf(base[i] + shift, x[i], sum[i]);
}

/// A block has one row. It first adds up the planes of that row's dynamic weights.
__global__ void __launch_bounds__(kMaxRowThreads)
    convolve_input_kernel(ConvolveInput op, unsigned long long* saturations) {
  __shared__ alignas(16) float dynamic[2 * kDflashConvTaps * kMaxRowThreads];
  const Convolution& convolution = op.convolution;
  const int row = blockIdx.x;
  const bool has_columns = thread_column() < convolution.width;
  const auto load = [&](int from) { return *reinterpret_cast<const uint4*>(op.x.row(from) + thread_column()); };
  const uint4 own = has_columns ? load(row) : uint4{};
  const uint4 before = has_columns && row % convolution.block_rows > 0 ? load(row - 1) : uint4{};
  if (const int first = 4 * threadIdx.x; first < convolution.dynamic_width()) {
    const auto weights = Floats<4>::load(op.dynamic, row, first);
    weights.store(dynamic + first);
    weights.store(convolution.kept_row(row) + first);
  }
  __syncthreads();
  if (!has_columns) return;
  Columns sum{};
  add_tap(sum, convolution, dynamic, 0, widen(own));
  add_tap(sum, convolution, dynamic, 1, widen(before));
  *reinterpret_cast<uint4*>(op.out.row(row) + thread_column()) = narrow(sum, saturations);
}

__global__ void __launch_bounds__(kMaxRowThreads, 1)
    convolve_output_kernel(ConvolveOutput op, unsigned long long* saturations) {
  const Convolution& convolution = op.convolution;
  const int row = blockIdx.x;
  normalize_row(op.norm, op.out.row(row), saturations, [&] {
    Columns sum{};
    for (int tap = 0; tap < kDflashConvTaps && tap <= row % convolution.block_rows; ++tap) {
      add_tap(sum, convolution, convolution.kept_row(row), kDflashConvTaps + tap,
              Columns::load(op.update, row - tap, thread_column()));
    }
    sum *= op.factor;
    float* residual = op.residual + row * convolution.width + thread_column();
    sum += Columns::load(residual);
    sum.store(residual);
    return sum;
  });
}

/// A block has one row, and a thread one entry of the ranks' lists.
__global__ void __launch_bounds__(kMergeThreads) merge_candidates_kernel(MergeCandidates op) {
  __shared__ Candidate all[kMergeThreads];
  const int row = blockIdx.x;
  const int index = threadIdx.x;
  const int total = op.ranks * op.count;
  if (index < total) all[index] = op.summaries[index / op.count * gridDim.x + row].candidates[index % op.count];
  const bool drafts = row % op.batch.width > 0 && row % op.batch.width < op.batch.sequences[row / op.batch.width].rows;
  const bool fails = drafts && !isfinite(log_sum_exp(op.summaries + row, op.ranks, gridDim.x));
  if (fails && index == 0) atomicAdd(op.failures, 1);
  if (index < kPlaces) {
    op.out.tokens[row * kPlaces + index] = fails ? 0 : op.block_tokens[row];
    op.out.logits[row * kPlaces + index] = -INFINITY;
  }
  __syncthreads();
  if (!drafts || fails || index >= total || all[index].token == kNoToken) return;
  if (const int place = merged_place(all, total, index); place < op.count) {
    op.out.tokens[row * kPlaces + place] = all[index].token;
    op.out.logits[row * kPlaces + place] = all[index].logit;
  }
}

/// A block walks one sequence. In each step a warp scores one candidate, and then the first warp draws.
__global__ void __launch_bounds__(kSelectThreads) select_drafts_kernel(SelectDrafts op) {
  __shared__ alignas(16) float hidden[kMaxSequenceRows][kMaxSelectorRank];
  __shared__ RowRequest requests[kMaxSequenceRows];
  __shared__ int tokens[kMaxSequenceRows][kPlaces];
  __shared__ float logits[kMaxSequenceRows][kPlaces];
  __shared__ float scores[kPlaces];
  __shared__ int chosen;
  const int rows = op.batch.sequences[blockIdx.x].rows;
  const int first_row = blockIdx.x * op.batch.width;
  const int column = lane_id() * kThreadColumns;
  if (const int i = warp_id(); i > 0 && i < rows) {
    (column < op.rank ? Columns::load(op.hidden, first_row + i, column) : Columns{}).store(hidden[i] + column);
    if (lane_id() == 0) requests[i] = op.requests[blockIdx.x * op.round_width + i - 1];
    if (lane_id() < kPlaces) {
      tokens[i][lane_id()] = op.candidates.tokens[(first_row + i) * kPlaces + lane_id()];
      logits[i][lane_id()] = op.candidates.logits[(first_row + i) * kPlaces + lane_id()];
    }
  }
  if (threadIdx.x == 0) chosen = 0;

  for (int i = 1; i < rows; ++i) {
    __syncthreads();
    float sum = 0;
    if (column < op.rank) {
      const Columns before = Columns::load(op.predecessors.row((first_row + i - 1) * kPlaces + chosen) + column);
      const Columns after = Columns::load(op.successors.row((first_row + i) * kPlaces + warp_id()) + column);
      const Columns own = Columns::load(hidden[i] + column);
#pragma unroll
      for (int r = 0; r < kThreadColumns; ++r) sum = fmaf(before[r] * own[r], after[r], sum);
    }
    const float logit = logits[i][warp_id()] + warp_reduce(sum, Sum{});
    if (lane_id() == 0) scores[warp_id()] = adjusted(logit, tokens[i][warp_id()], requests[i], op.history);
    __syncthreads();
    if (warp_id() > 0) continue;
    const int place = lane_id() % kPlaces;
    const std::uint32_t drawn = to_ordered(draft_score(scores, place, tokens[i][place], requests[i]));
    const int winner = __ffs(__ballot_sync(kAllLanes, drawn == warp_reduce(drawn, Max{}))) - 1;
    if (lane_id() != winner) continue;
    chosen = place;
    op.round_tokens[blockIdx.x * op.round_width + i] = tokens[i][place];
  }
}

class CudaDflashOps final : public DflashOps {
 public:
  explicit CudaDflashOps(const Context& context) : context_(context) {}

  void scale_rows(const ScaleRows& op) override {
    launch(context_, scale_rows_kernel, block_per_row(op.rows, op.width), op, context_.saturations);
  }
  void convolve_input(const ConvolveInput& op) override {
    launch(context_, convolve_input_kernel, grid_of(op.convolution), op, context_.saturations);
  }
  void convolve_output(const ConvolveOutput& op) override {
    launch(context_, convolve_output_kernel, grid_of(op.convolution), op, context_.saturations);
  }
  void store(const StoreInRings& op) override { store_in_rings(context_, op); }
  void attend(const AttendToRings& op) override { attend_to_rings(context_, op); }
  void merge_candidates(const MergeCandidates& op) override {
    launch(context_, merge_candidates_kernel, {dim3(op.batch.rows()), kMergeThreads}, op);
  }
  void select_drafts(const SelectDrafts& op) override {
    launch(context_, select_drafts_kernel, {dim3(op.batch.count), kSelectThreads}, op);
  }

 private:
  static Grid grid_of(const Convolution& op) { return block_per_row(op.rows, op.width); }

  const Context& context_;
};

}  // namespace

std::unique_ptr<DflashOps> make_dflash_ops(const Context& context) { return std::make_unique<CudaDflashOps>(context); }

}  // namespace tandem::kernels::cuda
