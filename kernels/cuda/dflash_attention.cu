// The DFlash2 drafter's attention. A window is short, so every span of it gets a block of its own, which reads it once
// for 32 queries: the published drafter's 8 rows of 4 heads. A second kernel joins the spans' results.
#include <cfloat>

#include "kernels/cuda/dflash_ops.hpp"
#include "kernels/cuda/mma_strips.cuh"
#include "kernels/dflash_math.hpp"

namespace tandem::kernels::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kDimCores = kDflashHeadDim / kCoreSide;
constexpr int kKeyCores = kRingSpanKeys / kCoreSide;
constexpr int kWarpDimCores = kDimCores / kWarps;
constexpr int kWarpKeyCores = kKeyCores / kWarps;
constexpr int kLaneDims = kDflashHeadDim / kWarpSize;
constexpr int kJoinWarps = 8;
constexpr int kJoinThreads = kJoinWarps * kWarpSize;
static_assert(kMaxDflashWindow / kRingSpanKeys < kJoinThreads);

/// A RingSpan, with each row of a core as one piece.
struct Span {
  uint4 keys[kKeyCores][kDimCores][kCoreSide];
  uint4 values[kKeyCores][kDimCores][kCoreSide];
};

constexpr int kThreadPieces = sizeof(Span) / sizeof(uint4) / kThreads;
static_assert(sizeof(Span) == sizeof(RingSpan));

/// Norms a head that a warp holds, and turns it. A pair's members are in lanes 16 apart.
__device__ __forceinline__ void norm_and_turn(Floats<kLaneDims>& x, const StoreInRings& op, const float* norm,
                                              int position) {
  constexpr int kHalfLanes = kWarpSize / 2;
  const auto weights = Floats<kLaneDims>::load(norm + lane_id() * kLaneDims);
  const auto frequencies = Floats<kLaneDims>::load(op.frequencies + lane_id() % kHalfLanes * kLaneDims);
  x *= rsqrtf(warp_reduce(x.sum_of_squares(), Sum{}) / kDflashHeadDim + op.epsilon);
#pragma unroll
  for (int i = 0; i < kLaneDims; ++i) {
    float sine = 0;
    float cosine = 0;
    sincospif(half_turns(position, frequencies[i]), &sine, &cosine);
    const float own = fmaf(x[i], weights[i], x[i]);
    const float other = __shfl_xor_sync(kAllLanes, own, kHalfLanes);
    x[i] = own * cosine + (lane_id() < kHalfLanes ? -other : other) * sine;
  }
}

/// A warp has one head of one row.
__global__ void __launch_bounds__(kThreads) store_in_rings_kernel(StoreInRings op, unsigned long long* saturations) {
  const int row = blockIdx.x;
  const int head = blockIdx.y * kWarps + warp_id();
  const SequenceRows sequence = op.batch.sequences[row / op.batch.width];
  if (head >= op.heads() || row % op.batch.width >= sequence.rows) return;
  const int position = sequence.position + row % op.batch.width;
  const int dim = lane_id() * kLaneDims;
  auto x = Floats<kLaneDims>::load(op.projected, row, head * kDflashHeadDim + dim);

  const bool is_query = head < op.query_heads;
  const int run = (head - op.query_heads) / op.rings.kv_heads;  // Of heads: a layer's keys, or its values.
  const int layer = op.first_layer + run / 2;
  const bool is_value = !is_query && run % 2 == 1;
  if (!is_value) norm_and_turn(x, op, is_query ? op.query_norm : op.key_norms + layer * kDflashHeadDim, position);
  const uint2 halves = narrow(x, saturations);
  if (is_query) {
    *reinterpret_cast<uint2*>(op.queries.row(row) + head * kDflashHeadDim + dim) = halves;
    return;
  }
  const int place = position % op.rings.places();
  RingSpan& span =
      op.rings.ring(sequence.slot, layer, (head - op.query_heads) % op.rings.kv_heads)[place / kRingSpanKeys];
  if (!is_value) {
    *reinterpret_cast<uint2*>(&span.key(place % kRingSpanKeys, dim)) = halves;
    return;
  }
#pragma unroll
  for (int i = 0; i < kLaneDims; ++i) {
    span.value(place % kRingSpanKeys, dim + i).bits = (i < 2 ? halves.x : halves.y) >> (i % 2 * 16);
  }
}

/// A strip of the queries that share a KV head. They count the heads of the group first, and then the rows.
template <typename Mma>
class QueryStrip {
 public:
  using Lanes = Strips<Mma>;
  static constexpr int kRows = Lanes::kLaneRows;

  /// The strip's queries in shared memory. The padding spreads the rows over the banks.
  using Staged = uint4[kStripRows][kDimCores + 1];

  __device__ QueryStrip(const AttendToRings& op, int sequence, int strip, int block_rows) {
    const int group = op.query_heads / op.rings.kv_heads;
    const auto row_of = [&](int query) { return (strip * kStripRows + query) / group; };
    const auto head_of = [&](int query) { return blockIdx.y * group + (strip * kStripRows + query) % group; };
    const int first_row = sequence * op.batch.width;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      row_[i] = row_of(Lanes::row(i));
      const int vector = (first_row + row_[i]) * op.query_heads + head_of(Lanes::row(i));
      results_[i] = row_[i] < block_rows ? op.scratch + vector * gridDim.x + blockIdx.x : nullptr;
    }
    const int query = threadIdx.x / kQueryThreads;
    const Half* from = op.queries.row(first_row + row_of(query)) + head_of(query) * kDflashHeadDim;
#pragma unroll
    for (int i = 0; i < kOwnCores; ++i)
      pieces_[i] = row_of(query) < block_rows ? __ldg(reinterpret_cast<const uint4*>(from) + own_core(i)) : uint4{};
  }

  __device__ void stage(Staged& to) const {
#pragma unroll
    for (int i = 0; i < kOwnCores; ++i) to[threadIdx.x / kQueryThreads][own_core(i)] = pieces_[i];
  }

  /// These take one of the lane's rows of the strip.
  __device__ int block_row(int i) const { return row_[i]; }
  /// Null for a query that does not exist.
  __device__ SpanResult* result(int i) const { return results_[i]; }

  __device__ static uint4 load(const Staged& from, int dim_core) {
    const auto pair_at = [&](int pair) {
      return reinterpret_cast<const std::uint32_t*>(&from[Lanes::row(pair % kRows)][dim_core])[Lanes::column(pair) / 2];
    };
    return {pair_at(0), pair_at(1), pair_at(2), pair_at(3)};
  }

 private:
  static constexpr int kQueryThreads = kThreads / kStripRows;
  static constexpr int kOwnCores = kDimCores / kQueryThreads;

  __device__ static int own_core(int i) { return i * kQueryThreads + static_cast<int>(threadIdx.x % kQueryThreads); }

  int row_[kRows];
  uint4 pieces_[kOwnCores];
  SpanResult* results_[kRows];
};

/// Blocks: x is the span, y the KV head, z the sequence and its strip. The warps share out the keys for the scores, and
/// then the dimensions for the sums.
template <typename Mma>
__global__ void __launch_bounds__(kThreads, 2) attend_to_span_kernel(AttendToRings op, int strips) {
  if constexpr (kCompiles<Mma>) {
    using Lanes = Strips<Mma>;
    constexpr int kRows = Lanes::kLaneRows;
    __shared__ Span span;
    __shared__ typename QueryStrip<Mma>::Staged queries;
    __shared__ uint4 weights[kKeyCores][kWarpSize];
    __shared__ float largest_of[kWarps][kStripRows];
    __shared__ float total_of[kWarps][kStripRows];

    const SequenceRows block = op.batch.sequences[blockIdx.z / strips];
    if (block.rows == 0) return;
    const QueryStrip<Mma> strip(op, blockIdx.z / strips, blockIdx.z % strips, block.rows);
    const auto* stored = reinterpret_cast<const uint4*>(op.rings.ring(block.slot, op.layer, blockIdx.y) + blockIdx.x);
    uint4 pieces[kThreadPieces];
#pragma unroll
    for (int i = 0; i < kThreadPieces; ++i) pieces[i] = load_streaming(stored + i * kThreads + threadIdx.x);
    const RingView view(op.rings, block);
    strip.stage(queries);
#pragma unroll
    for (int i = 0; i < kThreadPieces; ++i) reinterpret_cast<uint4*>(&span)[i * kThreads + threadIdx.x] = pieces[i];
    __syncthreads();

    const int first_core = warp_id() * kWarpKeyCores;
    StripSums scores[kWarpKeyCores] = {};
#pragma unroll
    for (int dims = 0; dims < kDimCores; ++dims) {
      const uint4 operand = Lanes::operand(strip.load(queries, dims));
#pragma unroll
      for (int core = 0; core < kWarpKeyCores; ++core) {
        Lanes::multiply(scores[core], operand, span.keys[first_core + core][dims]);
      }
    }
    float largest[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) largest[row] = -FLT_MAX;
#pragma unroll
    for (int i = 0; i < kWarpKeyCores * 2 * kLanePairs; ++i) {
      const int core = i / (2 * kLanePairs);
      const int pair = i / 2 % kLanePairs;
      const int place = blockIdx.x * kRingSpanKeys + (first_core + core) * kCoreSide + Lanes::column(pair) + i % 2;
      float& score = scores[core][i % (2 * kLanePairs)];
      score = view.sees(strip.block_row(pair % kRows), place) ? score * rsqrtf(kDflashHeadDim) : -INFINITY;
      largest[pair % kRows] = fmaxf(largest[pair % kRows], score);
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row)
      largest_of[warp_id()][Lanes::row(row)] = Lanes::reduce_row(largest[row], Max{});
    __syncthreads();

    float totals[kRows] = {};
#pragma unroll
    for (int i = 0; i < kWarps * kRows; ++i) {
      largest[i % kRows] = fmaxf(largest[i % kRows], largest_of[i / kRows][Lanes::row(i % kRows)]);
    }
#pragma unroll
    for (int core = 0; core < kWarpKeyCores; ++core) {
      const auto weigh = [&](int pair) {
        const float first = __expf(scores[core][2 * pair] - largest[pair % kRows]);
        const float second = __expf(scores[core][2 * pair + 1] - largest[pair % kRows]);
        totals[pair % kRows] += first + second;
        return as_bits(__floats2half2_rn(first, second));
      };
      weights[first_core + core][lane_id()] = Lanes::operand({weigh(0), weigh(1), weigh(2), weigh(3)});
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) total_of[warp_id()][Lanes::row(row)] = Lanes::reduce_row(totals[row], Sum{});
    __syncthreads();

    StripSums sums[kWarpDimCores] = {};
#pragma unroll
    for (int core = 0; core < kKeyCores; ++core) {
#pragma unroll
      for (int dims = 0; dims < kWarpDimCores; ++dims) {
        Lanes::multiply(sums[dims], weights[core][lane_id()], span.values[core][warp_id() * kWarpDimCores + dims]);
      }
    }
#pragma unroll
    for (int pair = 0; pair < kLanePairs; ++pair) {
      SpanResult* result = strip.result(pair % kRows);
      if (result == nullptr) continue;
      float total = 0;
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) total += total_of[warp][Lanes::row(pair % kRows)];
      if (warp_id() == 0 && Lanes::column(pair) == 0) result->log_total = largest[pair % kRows] + __logf(total);
      const float factor = total == 0 ? 0 : __fdividef(1, total);
#pragma unroll
      for (int dims = 0; dims < kWarpDimCores; ++dims) {
        const int dim = (warp_id() * kWarpDimCores + dims) * kCoreSide + Lanes::column(pair);
        *reinterpret_cast<std::uint32_t*>(result->mean + dim) =
            narrow(sums[dims][2 * pair] * factor, sums[dims][2 * pair + 1] * factor, nullptr);
      }
    }
  }
}

/// Blocks: x is the row, y the query head. The warps share out the spans.
__global__ void __launch_bounds__(kJoinThreads) join_spans_kernel(AttendToRings op) {
  __shared__ float shares[kJoinThreads];
  __shared__ alignas(16) float of_warp[kJoinWarps][kDflashHeadDim];
  const int row = blockIdx.x;
  const int spans = row % op.batch.width < op.batch.sequences[row / op.batch.width].rows ? op.rings.spans() : 0;
  const SpanResult* results = op.scratch + (row * op.query_heads + blockIdx.y) * spans;
  const float log_total = threadIdx.x < spans ? results[threadIdx.x].log_total : -INFINITY;
  const float share = __expf(log_total - block_reduce(log_total, Max{}, -FLT_MAX));
  shares[threadIdx.x] = share;
  const float total = block_reduce(share, Sum{}, 0.0F);

  Floats<kLaneDims> sum{};
#pragma unroll 5
  for (int span = warp_id(); span < spans; span += kJoinWarps) {
    const uint2 mean = __ldg(reinterpret_cast<const uint2*>(results[span].mean) + lane_id());
    const Floats<8> values = widen({mean.x, mean.y, 0, 0});
#pragma unroll
    for (int i = 0; i < kLaneDims; ++i) sum[i] = fmaf(shares[span], values[i], sum[i]);
  }
  sum.store(of_warp[warp_id()] + lane_id() * kLaneDims);
  __syncthreads();
  if (warp_id() > 0) return;
#pragma unroll
  for (int warp = 1; warp < kJoinWarps; ++warp) sum += Floats<kLaneDims>::load(of_warp[warp] + lane_id() * kLaneDims);
  sum *= spans == 0 ? 0 : __fdividef(1, total);
  reinterpret_cast<uint2*>(op.out.row(row) + blockIdx.y * kDflashHeadDim)[lane_id()] = narrow(sum, nullptr);
}

}  // namespace

void store_in_rings(const Context& context, const StoreInRings& op) {
  launch(context, store_in_rings_kernel, {dim3(op.batch.rows(), ceil_div(op.heads(), kWarps)), kThreads}, op,
         context.saturations);
}

void attend_to_rings(const Context& context, const AttendToRings& op) {
  const int strips = ceil_div(op.batch.width * op.query_heads / op.rings.kv_heads, kStripRows);
  with_primitive(context.primitive, [&]<typename Mma>(Mma) {
    launch(context, attend_to_span_kernel<Mma>,
           {dim3(op.rings.spans(), op.rings.kv_heads, op.batch.count * strips), kThreads}, op, strips);
  });
  launch(context, join_spans_kernel, {dim3(op.batch.rows(), op.query_heads), kJoinThreads}, op);
}

}  // namespace tandem::kernels::cuda
