// Gated DeltaNet for a round, in one kernel: a block takes one value head of one sequence and keeps its state in
// registers. Its tokens are the replayed ones, then the new ones. A warp loads a token, and in the end writes its
// output. In the convolution a thread takes a channel.
//
// The rows of the state do not interact. If the heads are too few to fill the GPU, several blocks take each head, and
// each runs the recurrence for its part of the rows. The last of them finishes the head, with the same bits.
// If the heads are more than the SMs, an SM holds two *lean* blocks, so that one computes while the other waits.
#include <algorithm>
#include <bit>

#include "kernels/cuda/gdn.cuh"
#include "kernels/cuda/ops.hpp"
#include "kernels/cuda/posted.cuh"
#include "kernels/divisor.hpp"

namespace tandem::kernels::cuda {
namespace {

/// A thread's part of S: eight lanes share two adjacent rows, and each holds four runs of four columns.
class StateRows {
 public:
  static constexpr int kLanes = 8;
  static constexpr int kRowsPerWarp = 2 * kWarpSize / kLanes;

  /// The first of this thread's rows, among those of its block.
  __device__ static int row() { return static_cast<int>(threadIdx.x / kLanes) * 2; }
  __device__ static int read_row() { return row() + static_cast<int>(threadIdx.x % 2); }
  /// One of the threads that read the same row.
  __device__ static bool leads() { return threadIdx.x % kLanes < 2; }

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
    const float2 own = times(k);
    const float2 recalled{warp_reduce<1, kLanes>(own.x, Sum{}), warp_reduce<1, kLanes>(own.y, Sum{})};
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

  /// S q for read_row(). Odd and even lanes swap a part and then sum different rows, which halves the shuffles.
  [[nodiscard]] __device__ __forceinline__ float read(const float* query) const {
    const float2 own = times(load(query));
    const bool odd = threadIdx.x % 2 != 0;
    return warp_reduce<2, kLanes>((odd ? own.y : own.x) + __shfl_xor_sync(kAllLanes, odd ? own.x : own.y, 1), Sum{});
  }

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

  /// This thread's parts of the two rows' products.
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
    return {sums[0][0] + sums[0][1], sums[1][0] + sums[1][1]};
  }

  Row rows_[2];
};

constexpr int kWarps = kGdnHeadDim / StateRows::kRowsPerWarp;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kHistory = kConvTaps - 1;
static_assert(kWarps == kMaxSequenceRows);
static_assert(kGdnChannels + 2 * kMaxSequenceRows <= kThreads, "threads without a channel take the tokens' gates");

/// Where the blocks of one head post their parts of o for the last one.
struct alignas(16) Meeting {
  std::uint32_t outputs[kMaxSequenceRows][kGdnHeadDim];

  __device__ __forceinline__ void put(int token, int row, float o) { post(&outputs[token][row], o); }

  __device__ __forceinline__ GdnLane take(int token) {
    GdnLane o[1];
    collect(o, reinterpret_cast<uint4*>(&outputs[token][gdn_lane_dim()]), 0);
    return o[0];
  }
};

__device__ float* lane_part(float* channels, int part) { return channels + part * kGdnHeadDim + gdn_lane_dim(); }

/// What a token's o is finished with.
struct Gate {
  GdnLane z;
  GdnLane norm;
  int out_head;

  __device__ static int z_column(const Gdn& op, int head) {
    return op.z_column() + head * kGdnHeadDim + gdn_lane_dim();
  }

  /// Leaves z at zero, for its planes to be added.
  __device__ __forceinline__ void load_weights(const Gdn& op, int head) {
    out_head = op.weights.out_heads[head];
    norm = GdnLane::load(op.weights.norm + gdn_lane_dim());
    z = {};
  }

  /// Sums z from zero as Token::load() does. Floats::load() would not, and could give a zero another sign.
  __device__ __forceinline__ void load(const Gdn& op, int row, int head) {
    load_weights(op, head);
#pragma unroll 2
    for (int plane = 0; plane < op.projected.planes; ++plane)
      z += GdnLane::load(op.projected.row(row) + plane * op.projected.plane_stride + z_column(op, head));
  }
};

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

  /// All the loads of a plane are in flight together, the gate's too if there is one.
  __device__ __forceinline__ void load(const Gdn& op, int row, int head, int key_head, Gate* gate) {
    *this = {};
    if (gate != nullptr) gate->load_weights(op, head);
#pragma unroll 2
    for (int plane = 0; plane < op.projected.planes; ++plane) {
      const float* columns = op.projected.row(row) + plane * op.projected.plane_stride;
#pragma unroll
      for (int part = 0; part < kGdnParts; ++part) {
        parts[part] += GdnLane::load(columns + op.column(head, key_head, part * kGdnHeadDim) + gdn_lane_dim());
      }
      gates = {gates.x + columns[op.a_column() + head], gates.y + columns[op.b_column() + head]};
      if (gate != nullptr) gate->z += GdnLane::load(columns + Gate::z_column(op, head));
    }
  }

  __device__ __forceinline__ void store(GdnLogRow& row) const {
    store_channels(row.channels);
    if (lane_id() == 0) row.a = gates.x, row.b = gates.y;
  }
};

__device__ __forceinline__ void copy_channels(float* from, float* to) {
  Token token;
  token.load_channels(from);
  token.store_channels(to);
}

/// Replaces the thread's channel of each token after the history. If `logs`, the new tokens' raw values go to `log`.
__device__ __forceinline__ void convolve_channel(GdnLogRow* window, const SequenceRows& sequence,
                                                 const Floats<kConvTaps>& taps, bool logs, GdnLogRow* log) {
  const auto at = [&](int row) -> float& { return window[row].channels[threadIdx.x]; };
  Floats<kConvTaps> inputs{0, at(0), at(1), at(2)};
#pragma unroll 2
  for (int t = 0; t < sequence.replay + sequence.rows; ++t) {
    inputs = {inputs[1], inputs[2], inputs[3], at(kHistory + t)};
    if (logs && t >= sequence.replay) log[t - sequence.replay].channels[threadIdx.x] = inputs[3];
    at(kHistory + t) = convolve(inputs, taps.values);
  }
}

__device__ __forceinline__ void advance(StateRows& state, const GdnLogRow& token) {
  state.advance(token.channels + kGdnKey * kGdnHeadDim, token.channels + kGdnValue * kGdnHeadDim, {token.a, token.b});
}

/// Blocks: x is the value head, y the sequence, z the part of the state's rows.
/// A lean block has half the registers, so it loads the state only when the tokens are ready, and the gate last.
template <bool kLean>
__global__ void __launch_bounds__(kThreads, kLean ? 2 : 1)
    gdn_round_kernel(const __grid_constant__ Gdn op, Divisor heads_per_key, Meeting* meetings,
                     unsigned long long* saturations) {
  extern __shared__ GdnLogRow window[];  // The history, then the tokens: first raw, then activated.
  __shared__ alignas(16) float next_history[kHistory][kGdnChannels];
  GdnLogRow* tokens = window + kHistory;

  const int head = blockIdx.x;
  const int key_head = head / heads_per_key;
  const SequenceRows sequence = op.batch.sequences[blockIdx.y];
  const int count = sequence.replay + sequence.rows;
  // With no output, the last block could not learn that the others have read the log, so it does all the work.
  const bool alone = kLean || gridDim.z == 1 || sequence.rows == 0;
  const bool finishes = kLean || blockIdx.z + 1 == gridDim.z;
  if (count == 0 || (alone && !finishes)) return;
  const std::size_t index = std::size_t{1} * sequence.slot * op.slot_stride + head;
  GdnHeadState& stored = op.states[index];
  GdnLogRow* log = op.logs + index * op.log_rows;
  // The shuffle tells the compiler that a warp branches as one, at the cost of a register.
  const int warp = kLean ? warp_id() : __shfl_sync(kAllLanes, warp_id(), 0);
  const int row = blockIdx.y * op.batch.width + warp;
  const float a_log = op.weights.a_log[head];
  const float dt_bias = op.weights.dt_bias[head];

  // Each kind of input starts from another warp, so that all loads overlap when tokens are few.
  const bool has_channel = threadIdx.x < kGdnChannels;
  Floats<kConvTaps> taps;
  if (has_channel) taps = Floats<kConvTaps>::load(op.weights.conv + op.column(head, key_head, threadIdx.x) * kConvTaps);
  Gate gate;
  if (warp < sequence.rows) {
    Token fresh;
    fresh.load(op, row, head, key_head, kLean ? nullptr : &gate);
    fresh.store(tokens[sequence.replay + warp]);
  }
  if (const int t = (warp + kWarps / 2) % kWarps; t < sequence.replay) {
    Token logged;
    logged.load(log[t]);
    logged.store(tokens[t]);
  }
  const int past = kWarps - 1 - warp;  // The row of the history that this warp moves, if below kHistory.
  if (past < kHistory) copy_channels(stored.history[past], window[past].channels);
  const bool has_state = alone || warp * gridDim.z / kWarps == blockIdx.z;
  StateRows state;
  if (has_state && !kLean) state = StateRows(stored.matrix[0]);
  __syncthreads();

  // Tokens are activated in place. The history and the log may change only once no block of this head reads them.
  GdnLogRow* new_tokens = tokens + sequence.replay;
  if (has_channel) {
#pragma unroll
    for (int i = 0; i < kHistory; ++i) {
      const float raw = new_tokens[i - kHistory].channels[threadIdx.x];
      if (alone) {
        stored.history[i][threadIdx.x] = raw;
      } else {
        next_history[i][threadIdx.x] = raw;
      }
    }
    convolve_channel(window, sequence, taps, alone, log);
  } else if (const int t = threadIdx.x - kGdnChannels; t < count) {
    GdnLogRow& token = tokens[t];
    if (alone && t >= sequence.replay) log[t - sequence.replay].a = token.a, log[t - sequence.replay].b = token.b;
    const float2 gates = gdn_gates(token.a, token.b, a_log, dt_bias);
    token.a = gates.x, token.b = gates.y;
  }
  __syncthreads();
#pragma unroll 1
  for (int i = warp; i < 2 * count; i += kWarps) {
    float* vector = lane_part(tokens[i / 2].channels, i % 2);
    normalize(GdnLane::load(vector), i % 2 == 0 ? kGdnQuery : kGdnKey).store(vector);
  }
  __syncthreads();

  if (kLean) state = StateRows(stored.matrix[0]);
  Meeting& meeting = meetings[alone ? 0 : blockIdx.y * gridDim.x + head];
  // In shared memory o takes the place of v, of which only this warp reads these rows.
  const auto output = [](GdnLogRow* token) { return token->channels + kGdnValue * kGdnHeadDim; };
  if (has_state) {
    GdnLogRow* token = tokens;
#pragma unroll 1
    for (; token < new_tokens; ++token) advance(state, *token);
    if (token > tokens) state.store(stored.matrix[0]);
#pragma unroll 1
    for (int i = 0; token < tokens + count; ++token, ++i) {
      advance(state, *token);
      const float o = state.read(token->channels);
      __syncwarp();
      if (StateRows::leads() && finishes) output(token)[StateRows::read_row()] = o;
      if (StateRows::leads() && !finishes) meeting.put(i, StateRows::read_row(), o);
    }
  }
  if (!finishes) return;
  const bool has_output = new_tokens + warp < tokens + count;
  if (kLean && has_output) gate.load(op, row, head);
  if (!alone && has_output) {
    Token fresh;
    fresh.load(op, row, head, key_head, nullptr);  // Again, since the recurrence needs the registers.
    const bool is_others = gdn_lane_dim() * gridDim.z / kGdnHeadDim != blockIdx.z;
    if (is_others) meeting.take(warp).store(output(new_tokens + warp) + gdn_lane_dim());
    __syncwarp();
    fresh.store(log[warp]);
  }
  __syncthreads();
  if (!alone && past < kHistory) copy_channels(next_history[past], stored.history[past]);
  if (has_output) {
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
         {dim3(op.value_heads, op.batch.count, parts), kThreads, shared_bytes}, op,
         Divisor(op.value_heads / op.key_heads), reinterpret_cast<Meeting*>(memory), context.saturations);
}

}  // namespace tandem::kernels::cuda
