// Gated DeltaNet for a round, in one kernel: a block takes one value head of one sequence and keeps its state in
// registers. Its tokens are the replayed ones, then the new ones; outside the recurrence a warp takes a token.
//
// The rows of the state do not interact. If the heads are too few to fill the GPU, several blocks take each head, and
// each runs the recurrence for its part of the rows. The block that ends last finishes the head, with the same bits.
// If the heads are more than the SMs, an SM holds two *lean* blocks, so that one computes while the other waits.
#include <algorithm>
#include <bit>

#include "kernels/cuda/gdn.cuh"
#include "kernels/cuda/ops.hpp"

namespace tandem::kernels::cuda {
namespace {

/// A thread's part of S: eight lanes share two adjacent rows, and each holds four runs of four columns.
class StateRows {
 public:
  static constexpr int kLanes = 8;
  static constexpr int kRowsPerWarp = 2 * kWarpSize / kLanes;

  /// The first of this thread's rows, among those of its block.
  __device__ static int row() { return static_cast<int>(threadIdx.x / kLanes) * 2; }
  __device__ static bool leads() { return threadIdx.x % kLanes == 0; }

  StateRows() = default;
  /// `matrix` is the block's first row.
  __device__ __forceinline__ explicit StateRows(const float* matrix) {
#pragma unroll
    for (int i = 0; i < 2; ++i) rows_[i] = load(matrix + (row() + i) * kGdnHeadDim);
  }

  __device__ __forceinline__ void store(float* matrix) const {
#pragma unroll
    for (int i = 0; i < 2 * kRuns; ++i)
      rows_[i / kRuns].runs[i % kRuns].store(matrix + (row() + i / kRuns) * kGdnHeadDim + column(i % kRuns));
  }

  /// Takes in one token. `values` starts at the block's first row.
  __device__ __forceinline__ void advance(const float* key, const float* values, float2 gates) {
    const Row k = load(key);
    const float2 v = *reinterpret_cast<const float2*>(values + row());
    const float2 recalled = times(k);
    const float delta[2] = {__fmul_rn(gates.y, fmaf(-gates.x, recalled.x, v.x)),
                            __fmul_rn(gates.y, fmaf(-gates.x, recalled.y, v.y))};
#pragma unroll
    for (int i = 0; i < 2 * kRuns; ++i) {
      Floats<4>& run = rows_[i / kRuns].runs[i % kRuns];
      run *= gates.x;
#pragma unroll
      for (int j = 0; j < 4; ++j) run[j] = fmaf(delta[i / kRuns], k.runs[i % kRuns][j], run[j]);
    }
  }

  /// S q for this thread's two rows.
  [[nodiscard]] __device__ __forceinline__ float2 read(const float* query) const { return times(load(query)); }

 private:
  static constexpr int kRuns = kGdnHeadDim / kLanes / 4;

  struct Row {
    Floats<4> runs[kRuns];
  };

  __device__ static int column(int run) { return (run * kLanes + static_cast<int>(threadIdx.x % kLanes)) * 4; }

  __device__ __forceinline__ static Row load(const float* vector) {
    Row result;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) result.runs[run] = Floats<4>::load(vector + column(run));
    return result;
  }

  __device__ __forceinline__ float2 times(const Row& x) const {
    float sums[2][2] = {};  // Two chains a row halve the latency.
#pragma unroll
    for (int i = 0; i < 2 * kRuns; ++i) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        sums[i / kRuns][j % 2] =
            fmaf(rows_[i / kRuns].runs[i % kRuns][j], x.runs[i % kRuns][j], sums[i / kRuns][j % 2]);
      }
    }
    return {warp_reduce<1, kLanes>(sums[0][0] + sums[0][1], Sum{}),
            warp_reduce<1, kLanes>(sums[1][0] + sums[1][1], Sum{})};
  }

  Row rows_[2];
};

constexpr int kWarps = kGdnHeadDim / StateRows::kRowsPerWarp;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kHistory = kConvTaps - 1;
static_assert(kWarps == kMaxSequenceRows);

/// Where the blocks of one head leave their parts of o.
struct alignas(16) Meeting {
  float outputs[kMaxSequenceRows][kGdnHeadDim];
  unsigned arrivals;  ///< 0 between launches.
};

/// Whether all other blocks of this head have been here, so that their writes can be read.
__device__ bool arrives_last(Meeting& meeting) {
  __syncthreads();
  bool last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicInc(&meeting.arrivals, gridDim.z - 1) == gridDim.z - 1;
    __threadfence();
  }
  return __syncthreads_or(last) != 0;
}

__device__ float* lane_part(float* channels, int part) { return channels + part * kGdnHeadDim + gdn_lane_dim(); }

/// One token's inputs in a warp's registers.
struct Token {
  GdnLane parts[kGdnParts];
  float2 gates;  ///< a and b when raw, then alpha and beta.

  __device__ __forceinline__ void load_channels(float* channels) {
#pragma unroll
    for (int part = 0; part < kGdnParts; ++part) parts[part] = GdnLane::load(lane_part(channels, part));
  }

  __device__ __forceinline__ void store_channels(float* channels) const {
#pragma unroll
    for (int part = 0; part < kGdnParts; ++part) parts[part].store(lane_part(channels, part));
  }

  __device__ __forceinline__ void load(GdnLogRow& row) {
    load_channels(row.channels);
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
    store_channels(row.channels);
    if (lane_id() == 0) row.a = gates.x, row.b = gates.y;
  }
};

__device__ __forceinline__ void advance(StateRows& state, const GdnLogRow& token) {
  state.advance(token.channels + kGdnKey * kGdnHeadDim, token.channels + kGdnValue * kGdnHeadDim, {token.a, token.b});
}

/// What a token's o is finished with.
struct Gate {
  GdnLane z;
  GdnLane norm;
  int out_head;

  __device__ __forceinline__ void load(const Gdn& op, int row, int head) {
    out_head = op.weights.out_heads[head];
    norm = GdnLane::load(op.weights.norm + gdn_lane_dim());
    z = GdnLane::load(op.projected, row, op.z_column() + head * kGdnHeadDim + gdn_lane_dim());
  }
};

/// Blocks: x is the value head, y the sequence, z the part of the state's rows.
/// A lean block has half the registers, so it loads the state only when the tokens are ready.
template <bool kLean>
__global__ void __launch_bounds__(kThreads, kLean ? 2 : 1)
    gdn_round_kernel(const __grid_constant__ Gdn op, Meeting* meetings, unsigned long long* saturations) {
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
  const bool alone = kLean || gridDim.z == 1;
  if (kLean) prefetch<sizeof(stored.matrix), kThreads>(stored.matrix);

  // Each kind of input starts from different warps, so that their loads overlap when tokens are few.
  Token fresh;
  if (warp < sequence.rows) {
    fresh.load(op, row, head);
    fresh.store(tokens[sequence.replay + warp]);
  }
  if (const int t = (warp + kWarps / 2) % kWarps; t < sequence.replay) {
    Token logged;
    logged.load(log[t]);
    logged.store(tokens[t]);
  }
  const int past = kWarps - 1 - warp;  // The row of the history that this warp moves, if below kHistory.
  Token history;
  if (past < kHistory) {
    history.load_channels(stored.history[past]);
    history.store_channels(window[past].channels);
  }
  if (const int part = kWarps / 2 - 1 - warp; part >= 0 && part < kGdnParts) {
    taps[part][lane_id()] =
        GdnTaps::load(op.weights.conv + (op.column(head, part * kGdnHeadDim) + gdn_lane_dim()) * kConvTaps);
  }
  const bool has_state = kLean || warp * gridDim.z / kWarps == blockIdx.z;
  StateRows state;
  if (has_state && !kLean) state = StateRows(stored.matrix[0]);
  __syncthreads();

  Gate gate;
  if (!kLean && warp < sequence.rows) gate.load(op, row, head);
  if (past < kHistory) history.load_channels(window[sequence.replay + past].channels);
  // Only once no block of this head reads the history or the log.
  const auto save_inputs = [&] {
    if (past < kHistory) history.store_channels(stored.history[past]);
    if (warp < sequence.rows) fresh.store(log[warp]);
  };
  if (kLean) save_inputs();
  // A token is activated in place from the raw ones before it, so the later ones go first.
  for (int first = (count - 1) / kWarps * kWarps; first >= 0; first -= kWarps) {
    const int t = first + warp;
    Token activated;
    if (t < count) {
#pragma unroll
      for (int part = 0; part < kGdnParts; ++part) {
        GdnLane inputs[kConvTaps];
#pragma unroll
        for (int tap = 0; tap < kConvTaps; ++tap)
          inputs[tap] = GdnLane::load(lane_part(window[t + tap].channels, part));
        activated.parts[part] = activate(inputs, taps[part][lane_id()], part);
      }
      activated.gates = gdn_gates(tokens[t].a, tokens[t].b, a_log, dt_bias);
    }
    __syncthreads();
    if (t < count) activated.store(tokens[t]);
  }
  __syncthreads();

  if (kLean) state = StateRows(stored.matrix[0]);
  Meeting& meeting = meetings[alone ? 0 : blockIdx.y * gridDim.x + head];
  GdnLogRow* new_tokens = tokens + sequence.replay;
  // In shared memory o takes the place of v, of which only this warp reads these rows.
  const auto output = [&](GdnLogRow* token) {
    return alone ? token->channels + kGdnValue * kGdnHeadDim : meeting.outputs[token - new_tokens];
  };
  if (has_state) {
    GdnLogRow* token = tokens;
#pragma unroll 1
    for (; token < new_tokens; ++token) advance(state, *token);
    if (token > tokens) state.store(stored.matrix[0]);
#pragma unroll 1
    for (; token < tokens + count; ++token) {
      advance(state, *token);
      const float2 o = state.read(token->channels);
      __syncwarp();
      if (StateRows::leads()) *reinterpret_cast<float2*>(output(token) + StateRows::row()) = o;
    }
  }
  if (alone) {
    __syncthreads();
  } else if (!arrives_last(meeting)) {
    return;
  }
  if (!kLean) save_inputs();
  if (new_tokens + warp < tokens + count) {
    if (kLean) gate.load(op, row, head);
    write_gated(GdnLane::load(output(new_tokens + warp) + gdn_lane_dim()), gate.z, gate.norm, op.epsilon,
                op.out.row(row) + gate.out_head * kGdnHeadDim, saturations);
  }
}

}  // namespace

std::size_t gdn_round_bytes(const Context& context) { return sizeof(Meeting) * context.multiprocessors / 2; }

void gdn_round(const Context& context, const Gdn& op, std::byte* memory) {
  constexpr int kMostParts = 4;   // A warp for each scheduler.
  constexpr int kFewestRows = 3;  // With fewer, meeting takes longer than the recurrence.
  const int heads = op.value_heads * op.batch.count;
  const unsigned fitting = std::clamp(context.multiprocessors / heads, 1, kMostParts);
  const unsigned parts = op.batch.width < kFewestRows ? 1 : std::bit_floor(fitting);
  const int shared_bytes = (kHistory + op.log_rows + op.batch.width) * static_cast<int>(sizeof(GdnLogRow));
  launch(context, heads > context.multiprocessors ? gdn_round_kernel<true> : gdn_round_kernel<false>,
         {dim3(op.value_heads, op.batch.count, parts), kThreads, shared_bytes}, op, reinterpret_cast<Meeting*>(memory),
         context.saturations);
}

}  // namespace tandem::kernels::cuda
