// Gated DeltaNet for a chunk of a prompt, in *spans* of 16 tokens. Let S be the state before a span, and g_t the
// product of the span's alphas up to token t. With the misses x_t = v_t - g_t S k_t, the recurrence unrolls to
//
//   o_t = g_t S q_t + sum over s of P[t][s] x_s
//   S' = g_15 S + sum over t of d_t k_t^T,  where d_t = sum over s of U[t][s] x_s
//
// The triangles P and U depend only on the span's q, k, alpha and beta, so all spans work them out at once. What stays
// serial is five tensor-core products a span. Their operands are FP16, while S itself and all sums are FP32.
#include "kernels/cuda/gdn.cuh"
#include "kernels/cuda/mma_strips.cuh"
#include "kernels/cuda/ops.hpp"

namespace tandem::kernels::cuda {
namespace {

constexpr int kWarps = kGdnHeadDim / kStripRows;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kHistory = kConvTaps - 1;
constexpr int kTokenCores = kGdnSpanTokens / kCoreSide;
constexpr int kDimCores = kGdnHeadDim / kCoreSide;

/// A span of one key head.
struct KeySpan {
  uint4 by_token[2][kDimCores][kTokenCores][kCoreSide];  ///< q and k. A row of a core is one token.
  uint4 keys_by_dim[kDimCores][kTokenCores][kCoreSide];
};

/// A span of one value head.
struct Triangles {
  uint4 to_outputs[kTokenCores][kTokenCores][kCoreSide];  ///< P.
  uint4 to_updates[kTokenCores][kTokenCores][kCoreSide];  ///< U.
  float decays[kGdnSpanTokens];                           ///< g.
};

static_assert(sizeof(KeySpan) + sizeof(Triangles) + sizeof(float) * kGdnSpanTokens * kGdnHeadDim ==
              sizeof(float) * gdn_scratch_floats(1, 1, 1));

struct Scratch {
  KeySpan* keys;         ///< [span][key head].
  Triangles* triangles;  ///< [span][value head].
  float* values;         ///< [token][value head][kGdnHeadDim], in whole spans: v, and then o in its place.
};

__device__ GdnHeadState& state_of(const Gdn& op, int head) {
  return op.states[std::size_t{1} * op.batch.sequences->slot * op.slot_stride + head];
}

/// A warp activates kCoreSide tokens of a value head's q, k or v, and writes them `stride` apart. Past the chunk's end
/// it reads the last token again, so that padding is finite.
__device__ __forceinline__ void activate_tokens(const Gdn& op, int head, int part, int first, float* out, int stride) {
  const int channel = part * kGdnHeadDim + gdn_lane_dim();
  const int column = op.column(head, channel);
  GdnLane raw[kHistory + kCoreSide];
#pragma unroll
  for (int i = 0; i < kHistory + kCoreSide; ++i) {
    const int token = min(first + i - kHistory, op.batch.width - 1);
    raw[i] = i < kHistory && token < 0 ? GdnLane::load(state_of(op, head).history[i % kHistory] + channel)
                                       : GdnLane::load(op.projected, token, column);
  }
  const auto taps = GdnTaps::load(op.weights.conv + column * kConvTaps);
#pragma unroll
  for (int i = 0; i < kCoreSide; ++i) {
    activate({raw[i], raw[i + 1], raw[i + 2], raw[i + 3]}, taps, part).store(out + i * stride + gdn_lane_dim());
  }
}

/// Blocks: x is the value head; y and the warp select the tokens.
__global__ void __launch_bounds__(kThreads) activate_values_kernel(const __grid_constant__ Gdn op, Scratch scratch) {
  const int first = (blockIdx.y * kWarps + warp_id()) * kCoreSide;
  if (first >= round_up(op.batch.width, kGdnSpanTokens)) return;
  const int stride = op.value_heads * kGdnHeadDim;
  float* out = scratch.values + std::ptrdiff_t{first} * stride + blockIdx.x * kGdnHeadDim;
  activate_tokens(op, blockIdx.x, kGdnValue, first, out, stride);
}

/// A span's q and k in FP32. Rows are padded against bank conflicts.
struct alignas(16) Activated {
  static constexpr int kStride = kGdnHeadDim + 4;
  float vectors[2][kGdnSpanTokens][kStride];
  float dots[2][kGdnSpanTokens][kGdnSpanTokens];  ///< [t][s] is q_t . k_s, then k_t . k_s.

  __device__ void write_cores(KeySpan& span) const {
    for (int piece = threadIdx.x; piece < kDimCores * kGdnSpanTokens; piece += kThreads) {
      const int dims = piece / kGdnSpanTokens;
      const int tokens = piece / kCoreSide % kTokenCores;
      const int line = piece % kCoreSide;
      for (int part = kGdnQuery; part <= kGdnKey; ++part) {
        const float* row = vectors[part][tokens * kCoreSide + line] + dims * kCoreSide;
        span.by_token[part][dims][tokens][line] = narrow(Floats<kCoreSide>::load(row), nullptr);
      }
      Floats<kCoreSide> column;
#pragma unroll
      for (int i = 0; i < kCoreSide; ++i) column[i] = vectors[kGdnKey][tokens * kCoreSide + i][dims * kCoreSide + line];
      span.keys_by_dim[dims][tokens][line] = narrow(column, nullptr);
    }
  }

  __device__ void find_dots() {
    const int t = threadIdx.x / kCoreSide;
    const int s = threadIdx.x % kCoreSide;
    float sums[2][kTokenCores] = {};
#pragma unroll 4
    for (int dim = 0; dim < kGdnHeadDim; dim += 4) {
#pragma unroll
      for (int i = 0; i < 2 * kTokenCores; ++i) {
        const auto own = Floats<4>::load(vectors[i % 2][t] + dim);
        const auto key = Floats<4>::load(vectors[kGdnKey][i / 2 * kCoreSide + s] + dim);
#pragma unroll
        for (int j = 0; j < 4; ++j) sums[i % 2][i / 2] = fmaf(own[j], key[j], sums[i % 2][i / 2]);
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * kTokenCores; ++i) dots[i % 2][t][i / 2 * kCoreSide + s] = sums[i % 2][i / 2];
  }

  /// Lane s, of the first 16, has token s's alpha and beta. It follows what a unit miss at s does to each later token.
  /// Decay can be left out of that and multiplied in afterwards, so nothing is ever divided by it.
  __device__ void write_triangles(float2 gates, Triangles& out) const {
    constexpr unsigned kLanes = (1U << kGdnSpanTokens) - 1;
    const int s = lane_id();
    const auto put = [&](auto& cores, int t, float value) {
      reinterpret_cast<half*>(&cores[t / kCoreSide][s / kCoreSide][t % kCoreSide])[s % kCoreSide] = __float2half(value);
    };
    float updates[kGdnSpanTokens];
    float decay_until = 1;
    float decay_since = 1;
#pragma unroll
    for (int t = 0; t < kGdnSpanTokens; ++t) {
      (t <= s ? decay_until : decay_since) *= __shfl_sync(kLanes, gates.x, t);
      float miss = t == s ? 1 : 0;
#pragma unroll
      for (int u = 0; u < t; ++u) miss = fmaf(-dots[kGdnKey][t][u], updates[u], miss);
      updates[t] = __shfl_sync(kLanes, gates.y, t) * miss;
      float output = 0;
#pragma unroll
      for (int u = 0; u <= t; ++u) output = fmaf(dots[kGdnQuery][t][u], updates[u], output);
      put(out.to_outputs, t, decay_since * output);
    }
#pragma unroll
    for (int t = 0; t < kGdnSpanTokens; ++t) put(out.to_updates, t, decay_since * updates[t]);
    out.decays[s] = decay_until;
  }
};

/// Blocks: x is the key head, and y the span.
__global__ void __launch_bounds__(kThreads) prepare_spans_kernel(const __grid_constant__ Gdn op, Scratch scratch) {
  static_assert(kWarps == 2 * kTokenCores && kThreads == kGdnSpanTokens * kCoreSide);
  __shared__ Activated span;
  const int group = op.value_heads / op.key_heads;
  const int first_head = blockIdx.x * group;
  const int first = blockIdx.y * kGdnSpanTokens;
  const int part = warp_id() / kTokenCores;
  const int offset = warp_id() % kTokenCores * kCoreSide;
  activate_tokens(op, first_head, part, first + offset, span.vectors[part][offset], Activated::kStride);
  __syncthreads();
  span.write_cores(scratch.keys[blockIdx.y * op.key_heads + blockIdx.x]);
  span.find_dots();
  __syncthreads();
  if (lane_id() >= kGdnSpanTokens) return;
  const int token = first + lane_id();
  for (int head = first_head + warp_id(); head < first_head + group; head += kWarps) {
    float2 gates{1, 0};  // Padding leaves the state as it is.
    if (token < op.batch.width) {
      gates = gdn_gates(op.projected.at(token, op.a_column() + head), op.projected.at(token, op.b_column() + head),
                        op.weights.a_log[head], op.weights.dt_bias[head]);
    }
    span.write_triangles(gates, scratch.triangles[blockIdx.y * op.value_heads + head]);
  }
}

/// A thread's pieces of a T, in flight from global to shared memory.
template <typename T>
struct InFlight {
  static constexpr int kPieces = sizeof(T) / sizeof(uint4);
  static constexpr int kPasses = ceil_div(kPieces, kThreads);
  uint4 pieces[kPasses];

  __device__ static int place(int pass) {
    const int index = pass * kThreads + threadIdx.x;
    return kPieces % kThreads == 0 ? index : min(index, kPieces - 1);
  }

  __device__ __forceinline__ void load(const T& from) {
#pragma unroll
    for (int i = 0; i < kPasses; ++i) pieces[i] = load_streaming(reinterpret_cast<const uint4*>(&from) + place(i));
  }

  __device__ __forceinline__ void store(T& to) const {
#pragma unroll
    for (int i = 0; i < kPasses; ++i) {
      if (place(i) == i * kThreads + threadIdx.x) reinterpret_cast<uint4*>(&to)[place(i)] = pieces[i];
    }
  }
};

/// A warp's 32 rows of S. A strip's columns are key dimensions in S, and tokens in everything else.
template <typename Mma>
class StateStrips {
 public:
  using Tokens = StripSums[kTokenCores];

  /// Calls `visit(value, row, column)` for each value that this lane holds, with its row among the head's.
  template <int kCores, typename Visit>
  __device__ __forceinline__ static void for_each(StripSums (&strips)[kCores], Visit visit) {
#pragma unroll
    for (int core = 0; core < kCores; ++core) {
#pragma unroll
      for (int i = 0; i < 2 * kLanePairs; ++i) {
        visit(strips[core][i], warp_id() * kStripRows + Lanes::row(i / 2 % Lanes::kLaneRows),
              core * kCoreSide + Lanes::column(i / 2) + i % 2);
      }
    }
  }

  __device__ __forceinline__ explicit StateStrips(const GdnHeadState& stored) {
    for_each(state_, [&](float& value, int row, int column) { value = stored.matrix[row][column]; });
  }

  __device__ __forceinline__ void store(GdnHeadState& stored) {
    for_each(state_, [&](float value, int row, int column) { stored.matrix[row][column] = value; });
  }

  /// Takes in a span, and adds its o to `outputs`, which start at zero.
  __device__ __forceinline__ void advance(const KeySpan& keys, const Triangles& triangles, const Tokens& values,
                                          Tokens& outputs) {
    Tokens misses = {};
#pragma unroll
    for (int dims = 0; dims < kDimCores; ++dims) {
      const uint4 state = Lanes::operand(truncate(state_[dims]));
#pragma unroll
      for (int t = 0; t < kTokenCores; ++t) {
        Lanes::multiply(outputs[t], state, keys.by_token[kGdnQuery][dims][t]);
        Lanes::multiply(misses[t], state, keys.by_token[kGdnKey][dims][t]);
      }
      state_[dims] *= triangles.decays[kGdnSpanTokens - 1];
    }
    for_each(outputs, [&](float& value, int /*row*/, int token) { value *= triangles.decays[token]; });
    for_each(misses, [&](float& value, int /*row*/, int token) { value *= -triangles.decays[token]; });

    Tokens updates = {};
#pragma unroll
    for (int s = 0; s < kTokenCores; ++s) {
      const uint4 miss = Lanes::operand(narrow(misses[s] += values[s], nullptr));
#pragma unroll
      for (int t = s; t < kTokenCores; ++t) {
        Lanes::multiply(updates[t], miss, triangles.to_updates[t][s]);
        Lanes::multiply(outputs[t], miss, triangles.to_outputs[t][s]);
      }
    }
#pragma unroll
    for (int t = 0; t < kTokenCores; ++t) {
      const uint4 update = Lanes::operand(narrow(updates[t], nullptr));
#pragma unroll
      for (int dims = 0; dims < kDimCores; ++dims) Lanes::multiply(state_[dims], update, keys.keys_by_dim[dims][t]);
    }
  }

 private:
  using Lanes = Strips<Mma>;

  /// Narrows by rounding toward zero, which saturates without further instructions.
  __device__ __forceinline__ static uint4 truncate(const StripSums& sums) {
    const auto pair = [&](int i) {
      return as_bits(__halves2half2(__float2half_rz(sums[2 * i]), __float2half_rz(sums[2 * i + 1])));
    };
    return {pair(0), pair(1), pair(2), pair(3)};
  }

  StripSums state_[kDimCores];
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

constexpr int kSpansAhead = 4;

/// A block takes one value head through all spans, and loads each span while it works on the one before.
template <typename Mma>
__global__ void __launch_bounds__(kThreads) recurrence_kernel(const __grid_constant__ Gdn op, Scratch scratch) {
  if constexpr (kCompiles<Mma>) {
    using State = StateStrips<Mma>;
    __shared__ KeySpan keys[2];
    __shared__ Triangles triangles[2];
    const int head = blockIdx.x;
    const int key_head = head / (op.value_heads / op.key_heads);
    const int spans = ceil_div(op.batch.width, kGdnSpanTokens);
    const int stride = op.value_heads * kGdnHeadDim;
    const auto rows_of = [&](int span) {
      return scratch.values + std::ptrdiff_t{span} * kGdnSpanTokens * stride + head * kGdnHeadDim;
    };

    InFlight<KeySpan> next_keys;
    InFlight<Triangles> next_triangles;
    typename State::Tokens values;
    const auto load_cores = [&](int span) {
      next_keys.load(scratch.keys[span * op.key_heads + key_head]);
      next_triangles.load(scratch.triangles[span * op.value_heads + head]);
    };
    const auto load_values = [&](const float* rows) {
      State::for_each(values, [&](float& value, int row, int token) { value = rows[token * stride + row]; });
    };

    // The scratch is larger than L2, and a span's work takes less time than a load from memory.
    const auto prefetch_span = [&](int span) {
      constexpr int kTokenThreads = kThreads / kGdnSpanTokens;
      prefetch<sizeof(KeySpan), kThreads>(scratch.keys + span * op.key_heads + key_head);
      prefetch<sizeof(Triangles), kThreads>(scratch.triangles + span * op.value_heads + head);
      prefetch<sizeof(float) * kGdnHeadDim, kTokenThreads>(rows_of(span) + threadIdx.x / kTokenThreads * stride);
    };

    State state(state_of(op, head));
    load_cores(0);
    load_values(rows_of(0));
    for (int span = 0; span < spans; ++span) {
      const bool is_last = span + 1 == spans;
      next_keys.store(keys[span % 2]);
      next_triangles.store(triangles[span % 2]);
      if (!is_last) load_cores(span + 1);
      prefetch_span(min(span + kSpansAhead, spans - 1));
      __syncthreads();
      typename State::Tokens outputs = {};
      state.advance(keys[span % 2], triangles[span % 2], values, outputs);
      if (!is_last) load_values(rows_of(span + 1));
      State::for_each(outputs, [&](float value, int row, int token) { rows_of(span)[token * stride + row] = value; });
    }
    state.store(state_of(op, head));
    shift_history(op, head, state_of(op, head));
  }
}

/// Blocks: x and the warp select the value head, y the token.
__global__ void __launch_bounds__(kThreads)
    gate_kernel(const __grid_constant__ Gdn op, Scratch scratch, unsigned long long* saturations) {
  const int head = blockIdx.x * kWarps + warp_id();
  if (head >= op.value_heads) return;
  const int column = head * kGdnHeadDim + gdn_lane_dim();
  write_gated(GdnLane::load(scratch.values + std::size_t{blockIdx.y} * op.value_heads * kGdnHeadDim + column),
              GdnLane::load(op.projected, blockIdx.y, op.z_column() + column),
              GdnLane::load(op.weights.norm + gdn_lane_dim()), op.epsilon,
              op.out.row(blockIdx.y) + op.weights.out_heads[head] * kGdnHeadDim, saturations);
}

}  // namespace

void gdn_prefill(const Context& context, const Gdn& op) {
  const int tokens = op.batch.width;
  const int spans = ceil_div(tokens, kGdnSpanTokens);
  Scratch scratch{};
  scratch.keys = reinterpret_cast<KeySpan*>(op.scratch);
  scratch.triangles = reinterpret_cast<Triangles*>(scratch.keys + spans * op.key_heads);
  scratch.values = reinterpret_cast<float*>(scratch.triangles + spans * op.value_heads);
  launch(context, activate_values_kernel, {dim3(op.value_heads, ceil_div(spans * kTokenCores, kWarps)), kThreads}, op,
         scratch);
  launch(context, prepare_spans_kernel, {dim3(op.key_heads, spans), kThreads}, op, scratch);
  with_primitive(context.primitive, [&]<typename Mma>(Mma) {
    launch(context, recurrence_kernel<Mma>, {dim3(op.value_heads), kThreads}, op, scratch);
  });
  launch(context, gate_kernel, {dim3(ceil_div(op.value_heads, kWarps), tokens), kThreads}, op, scratch,
         context.saturations);
}

}  // namespace tandem::kernels::cuda
