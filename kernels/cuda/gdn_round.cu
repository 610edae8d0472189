// Gated DeltaNet for a round, in one kernel: a block takes one value head of one sequence and keeps its state in
// registers. Its tokens are the replayed ones, then the new ones; outside the recurrence a warp takes a token.
#include "kernels/cuda/gdn.cuh"
#include "kernels/cuda/ops.hpp"

namespace tandem::kernels::cuda {
namespace {

constexpr int kWarps = kGdnHeadDim / StateRows::kRowsPerWarp;
constexpr int kHistory = kConvTaps - 1;
constexpr int kWarpTokens = 2;
static_assert(kWarps == kMaxSequenceRows);

__device__ float* lane_part(float* channels, int part) { return channels + part * kGdnHeadDim + gdn_lane_dim(); }

__device__ void copy_channels(float* from, float* to) {
#pragma unroll
  for (int part = 0; part < kGdnParts; ++part) GdnLane::load(lane_part(from, part)).store(lane_part(to, part));
}

/// One token's inputs in a warp's registers.
struct Token {
  GdnLane parts[kGdnParts];
  float2 gates;  ///< a and b when raw, then alpha and beta.

  __device__ __forceinline__ void load(GdnLogRow& row) {
#pragma unroll
    for (int part = 0; part < kGdnParts; ++part) parts[part] = GdnLane::load(lane_part(row.channels, part));
    gates = {row.a, row.b};
  }

  /// All the loads of a plane are in flight together.
  __device__ __forceinline__ void load(const Gdn& op, int row, int head) {
    *this = {};
#pragma unroll 2
    for (int plane = 0; plane < op.projected.planes; ++plane) {
      const float* columns = op.projected.row(row) + plane * op.projected.plane_stride;
#pragma unroll
      for (int part = 0; part < kGdnParts; ++part) {
        parts[part] += GdnLane::load(columns + op.column(head, part * kGdnHeadDim) + gdn_lane_dim());
      }
      gates = {gates.x + columns[op.a_column() + head], gates.y + columns[op.b_column() + head]};
    }
  }

  __device__ __forceinline__ void store(GdnLogRow& row) const {
#pragma unroll
    for (int part = 0; part < kGdnParts; ++part) parts[part].store(lane_part(row.channels, part));
    if (lane_id() == 0) row.a = gates.x, row.b = gates.y;
  }
};

__global__ void __launch_bounds__(kWarps* kWarpSize, 1)
    gdn_round_kernel(const __grid_constant__ Gdn op, unsigned long long* saturations) {
  extern __shared__ GdnLogRow window[];  // The history, then the tokens: first raw, then activated.
  __shared__ GdnTaps taps[kGdnParts][kWarpSize];
  GdnLogRow* tokens = window + kHistory;

  const int head = blockIdx.x;
  const SequenceRows sequence = op.batch.sequences[blockIdx.y];
  const int count = sequence.replay + sequence.rows;
  if (count == 0) return;
  const std::size_t index = std::size_t{1} * sequence.slot * op.slot_stride + head;
  GdnHeadState& stored = op.states[index];
  GdnLogRow* log = op.logs + index * op.log_rows;
  const int warp = warp_id();
  const int row = blockIdx.y * op.batch.width + warp;
  const float a_log = op.weights.a_log[head];
  const float dt_bias = op.weights.dt_bias[head];
  const int out_head = op.weights.out_heads[head];
  const auto norm = GdnLane::load(op.weights.norm + gdn_lane_dim());

  // Each kind of input starts from different warps, so that their loads overlap when tokens are few.
  Token fresh;
  GdnLane z;
  if (warp < sequence.rows) {
    fresh.load(op, row, head);
    fresh.store(tokens[sequence.replay + warp]);
  }
  if (const int t = (warp + kWarps / 2) % kWarps; t < sequence.replay) {
    Token logged;
    logged.load(log[t]);
    logged.store(tokens[t]);
  }
  if (const int i = kWarps - 1 - warp; i < kHistory) copy_channels(stored.history[i], window[i].channels);
  if (const int part = kWarps / 2 - 1 - warp; part >= 0 && part < kGdnParts) {
    taps[part][lane_id()] =
        GdnTaps::load(op.weights.conv + (op.column(head, part * kGdnHeadDim) + gdn_lane_dim()) * kConvTaps);
  }
  StateRows state(stored.matrix[0]);
  __syncthreads();

  if (warp < sequence.rows) {
    fresh.store(log[warp]);
    z = GdnLane::load(op.projected, row, op.z_column() + head * kGdnHeadDim + gdn_lane_dim());
  }
  if (const int i = kWarps - 1 - warp; i < kHistory)
    copy_channels(window[sequence.replay + i].channels, stored.history[i]);
  Token activated[kWarpTokens];
#pragma unroll
  for (int i = 0; i < kWarpTokens; ++i) {
    const int t = warp + i * kWarps;
    if (t >= count) break;
#pragma unroll
    for (int part = 0; part < kGdnParts; ++part) {
      GdnLane inputs[kConvTaps];
#pragma unroll
      for (int tap = 0; tap < kConvTaps; ++tap) inputs[tap] = GdnLane::load(lane_part(window[t + tap].channels, part));
      activated[i].parts[part] = activate(inputs, taps[part][lane_id()], part);
    }
    activated[i].gates = gdn_gates(tokens[t].a, tokens[t].b, a_log, dt_bias);
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kWarpTokens; ++i) {
    if (warp + i * kWarps < count) activated[i].store(tokens[warp + i * kWarps]);
  }
  __syncthreads();

  const auto advance = [&](GdnLogRow& token) {
    state.advance(token.channels + kGdnKey * kGdnHeadDim, token.channels + kGdnValue * kGdnHeadDim, {token.a, token.b});
  };
  for (int t = 0; t < sequence.replay; ++t) advance(tokens[t]);
  if (sequence.replay > 0) state.store(stored.matrix[0]);
  for (int t = sequence.replay; t < count; ++t) {
    advance(tokens[t]);
    const float2 o = state.read(tokens[t].channels);
    __syncwarp();  // o takes the place of v, which only this warp reads.
    if (StateRows::leads())
      *reinterpret_cast<float2*>(tokens[t].channels + kGdnValue * kGdnHeadDim + StateRows::row()) = o;
  }
  __syncthreads();

  if (warp < sequence.rows) {
    write_gated(GdnLane::load(lane_part(tokens[sequence.replay + warp].channels, kGdnValue)), z, norm, op.epsilon,
                op.out.row(row) + out_head * kGdnHeadDim, saturations);
  }
}

}  // namespace

void gdn_round(const Context& context, const Gdn& op) {
  const int shared_bytes = (kHistory + 2 * op.log_rows) * static_cast<int>(sizeof(GdnLogRow));
  launch(context, gdn_round_kernel, {dim3(op.value_heads, op.batch.count), kWarps * kWarpSize, shared_bytes}, op,
         context.saturations);
}

}  // namespace tandem::kernels::cuda
