// Gated DeltaNet for a chunk of a prompt: activate every token in parallel, run the recurrence, then gate the outputs.
// The rows of S do not interact, so the recurrence is serial only in time, and spreads each head over several blocks.
#include "kernels/cuda/gdn.cuh"
#include "kernels/cuda/ops.hpp"

namespace tandem::kernels::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kHistory = kConvTaps - 1;

struct Scratch {
  float* activated;  ///< [token][q, k and v columns].
  float* outputs;    ///< [token][value head][kGdnHeadDim].
  float2* gates;     ///< [token][value head].
};

__device__ GdnHeadState& state_of(const Gdn& op, int head) {
  return op.states[std::size_t{1} * op.batch.sequences->slot * op.slot_stride + head];
}

constexpr int kRunTokens = 8;  // That a warp activates, sliding its window along.

/// Blocks: x is a head of q, k or v; y and the warp select a run of tokens.
__global__ void __launch_bounds__(kThreads) activate_kernel(const __grid_constant__ Gdn op, Scratch scratch) {
  const int first = (blockIdx.y * kWarps + warp_id()) * kRunTokens;
  if (first >= op.batch.width) return;
  const int column = blockIdx.x * kGdnHeadDim + gdn_lane_dim();
  const int part = min(static_cast<int>(blockIdx.x) / op.key_heads, static_cast<int>(kGdnValue));
  const int head = blockIdx.x - part * op.key_heads;
  const int value_head = part == kGdnValue ? head : head * (op.value_heads / op.key_heads);

  GdnLane raw[kHistory + kRunTokens];
#pragma unroll
  for (int i = 0; i < kHistory + kRunTokens; ++i) {
    const int token = min(first + i - kHistory, op.batch.width - 1);
    raw[i] = i < kHistory && token < 0
                 ? GdnLane::load(state_of(op, value_head).history[i % kHistory] + part * kGdnHeadDim + gdn_lane_dim())
                 : GdnLane::load(op.projected, token, column);
  }
  const auto taps = GdnTaps::load(op.weights.conv + column * kConvTaps);
#pragma unroll
  for (int i = 0; i < kRunTokens; ++i) {
    const GdnLane x = activate({raw[i], raw[i + 1], raw[i + 2], raw[i + 3]}, taps, part);
    if (first + i < op.batch.width) x.store(scratch.activated + std::size_t{1} * (first + i) * op.z_column() + column);
  }
  if (const int token = first + lane_id(); part == kGdnValue && lane_id() < kRunTokens && token < op.batch.width) {
    scratch.gates[token * op.value_heads + head] =
        gdn_gates(op.projected.at(token, op.a_column() + head), op.projected.at(token, op.b_column() + head),
                  op.weights.a_log[head], op.weights.dt_bias[head]);
  }
}

constexpr int kBlockRows = kWarps * StateRows::kRowsPerWarp;
constexpr int kStageTokens = 16;

struct Stage {
  float queries[kStageTokens][kGdnHeadDim];
  float keys[kStageTokens][kGdnHeadDim];
  float values[kStageTokens][kBlockRows];
  float2 gates[kStageTokens];
};

/// A thread's share of the next Stage, in flight while the block works through the current one.
struct StageShare {
  static constexpr int kPasses = kStageTokens / kWarps;
  static constexpr int kValueThreads = kBlockRows / 4;
  static_assert(kValueThreads * kStageTokens == kThreads);

  GdnLane queries[kPasses];
  GdnLane keys[kPasses];
  Floats<4> values;
  float2 gates;

  __device__ __forceinline__ void load(const Gdn& op, const Scratch& scratch, int first) {
    const int head = blockIdx.y;
    const auto token = [&](int index) { return min(first + index, op.batch.width - 1); };
    const auto part = [&](int index, int which) {
      return scratch.activated + std::size_t{1} * token(index) * op.z_column() + op.column(head, which * kGdnHeadDim);
    };
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      queries[pass] = GdnLane::load(part(pass * kWarps + warp_id(), kGdnQuery) + gdn_lane_dim());
      keys[pass] = GdnLane::load(part(pass * kWarps + warp_id(), kGdnKey) + gdn_lane_dim());
    }
    values = Floats<4>::load(part(threadIdx.x / kValueThreads, kGdnValue) + blockIdx.x * kBlockRows +
                             threadIdx.x % kValueThreads * 4);
    gates = scratch.gates[token(threadIdx.x % kStageTokens) * op.value_heads + head];
  }

  __device__ __forceinline__ void store(Stage& stage) const {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      queries[pass].store(stage.queries[pass * kWarps + warp_id()] + gdn_lane_dim());
      keys[pass].store(stage.keys[pass * kWarps + warp_id()] + gdn_lane_dim());
    }
    values.store(stage.values[threadIdx.x / kValueThreads] + threadIdx.x % kValueThreads * 4);
    if (threadIdx.x < kStageTokens) stage.gates[threadIdx.x] = gates;
  }
};

__device__ void shift_history(const Gdn& op, int head, GdnHeadState& state) {
  for (int channel = threadIdx.x; channel < kGdnChannels; channel += kThreads) {
    for (int i = 0; i < kHistory; ++i) {
      const int token = op.batch.width - kHistory + i;
      state.history[i][channel] =
          token < 0 ? state.history[token + kHistory][channel] : op.projected.at(token, op.column(head, channel));
    }
  }
}

/// Blocks: x selects kBlockRows rows of S, and y the value head.
__global__ void __launch_bounds__(kThreads, 2) recurrence_kernel(const __grid_constant__ Gdn op, Scratch scratch) {
  __shared__ alignas(16) Stage stage;
  const int head = blockIdx.y;
  GdnHeadState& stored = state_of(op, head);
  StateRows state(stored.matrix[blockIdx.x * kBlockRows]);
  float* out = scratch.outputs + head * kGdnHeadDim + blockIdx.x * kBlockRows + StateRows::row();
  const auto step = [&](int t) {
    state.advance(stage.keys[t], stage.values[t], stage.gates[t]);
    const float2 o = state.read(stage.queries[t]);
    if (StateRows::leads()) *reinterpret_cast<float2*>(out) = o;
    out += op.value_heads * kGdnHeadDim;
  };

  StageShare share;
  share.load(op, scratch, 0);
  for (int first = 0; first < op.batch.width; first += kStageTokens) {
    __syncthreads();
    share.store(stage);
    share.load(op, scratch, first + kStageTokens);
    __syncthreads();
    const int count = min(kStageTokens, op.batch.width - first);
#pragma unroll 4
    for (int t = 0; t < count; ++t) step(t);
  }
  state.store(stored.matrix[blockIdx.x * kBlockRows]);
  if (blockIdx.x == 0) shift_history(op, head, stored);
}

/// Blocks: x and the warp select the value head, y the token.
__global__ void __launch_bounds__(kThreads)
    gate_kernel(const __grid_constant__ Gdn op, Scratch scratch, unsigned long long* saturations) {
  const int head = blockIdx.x * kWarps + warp_id();
  if (head >= op.value_heads) return;
  const int column = head * kGdnHeadDim + gdn_lane_dim();
  write_gated(GdnLane::load(scratch.outputs + std::size_t{blockIdx.y} * op.value_heads * kGdnHeadDim + column),
              GdnLane::load(op.projected, blockIdx.y, op.z_column() + column),
              GdnLane::load(op.weights.norm + gdn_lane_dim()), op.epsilon,
              op.out.row(blockIdx.y) + op.weights.out_heads[head] * kGdnHeadDim, saturations);
}

}  // namespace

void gdn_prefill(const Context& context, const Gdn& op) {
  const int tokens = op.batch.width;
  Scratch scratch{};
  scratch.activated = op.scratch;
  scratch.outputs = scratch.activated + std::size_t{1} * tokens * op.z_column();
  scratch.gates = reinterpret_cast<float2*>(scratch.outputs + std::size_t{1} * tokens * op.value_heads * kGdnHeadDim);
  launch(context, activate_kernel, {dim3(op.z_column() / kGdnHeadDim, ceil_div(tokens, kWarps * kRunTokens)), kThreads},
         op, scratch);
  launch(context, recurrence_kernel, {dim3(kGdnHeadDim / kBlockRows, op.value_heads), kThreads}, op, scratch);
  launch(context, gate_kernel, {dim3(ceil_div(op.value_heads, kWarps), tokens), kThreads}, op, scratch,
         context.saturations);
}

}  // namespace tandem::kernels::cuda
