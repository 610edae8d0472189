// Norm, RoPE, rotation and storage. A warp takes one query, key or value vector, and each lane 8 of its dimensions.
#include "kernels/cuda/kv_page.cuh"
#include "kernels/cuda/ops.hpp"

namespace tandem::kernels::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kLaneDims = kHeadDim / kWarpSize;
using Dims = Floats<kLaneDims>;

__device__ int first_dim() { return lane_id() * kLaneDims; }

__device__ void normalize(Dims& x, const float* weights, float epsilon) {
  const Dims weight = Dims::load(weights + first_dim());
  x *= rsqrtf(warp_reduce(x.sum_of_squares(), Sum{}) / kHeadDim + epsilon);
#pragma unroll
  for (int i = 0; i < kLaneDims; ++i) x[i] = fmaf(x[i], weight[i], x[i]);
}

/// `angle` is that of pair `lane`. Lanes 0 to 3 hold the pairs' first members, and lanes 4 to 7 their second ones.
__device__ void apply_rope(Dims& x, float angle) {
  constexpr int kHalfLanes = kRotaryDim / 2 / kLaneDims;
  float sine = 0;
  float cosine = 0;
  sincosf(angle, &sine, &cosine);
#pragma unroll
  for (int i = 0; i < kLaneDims; ++i) {
    const int pair = lane_id() % kHalfLanes * kLaneDims + i;
    const float own = x[i] * __shfl_sync(kAllLanes, cosine, pair);
    const float other = __shfl_xor_sync(kAllLanes, x[i], kHalfLanes) * __shfl_sync(kAllLanes, sine, pair);
    if (lane_id() < 2 * kHalfLanes) x[i] = lane_id() < kHalfLanes ? own - other : own + other;
  }
}

__device__ void apply_hadamard(Dims& x) {
#pragma unroll
  for (int bit = 1; bit < kHeadDim; bit *= 2) {
    const Dims before = x;
#pragma unroll
    for (int i = 0; i < kLaneDims; ++i) {
      const float other =
          bit < kLaneDims ? before[(i ^ bit) % kLaneDims] : __shfl_xor_sync(kAllLanes, x[i], bit / kLaneDims);
      x[i] = ((first_dim() + i) & bit) == 0 ? other + before[i] : other - before[i];
    }
  }
  x *= 1.0F / 16;
}

/// A lane's dimensions as they are stored.
template <typename Page>
struct alignas(kLaneDims * sizeof(typename Page::Element)) StoredDims {
  typename Page::Element of[kLaneDims];
};

template <typename Page>
__device__ StoredDims<Page> encode(Dims x, Page& page, int token, bool is_key, unsigned long long* saturations) {
  StoredDims<Page> stored;
  if constexpr (Page::kQuantized) {
    constexpr int kGroupLanes = kKvGroup / kLaneDims;
    float largest = 0;
#pragma unroll
    for (int i = 0; i < kLaneDims; ++i) largest = fmaxf(largest, fabsf(x[i] = saturate(x[i], saturations)));
    // Capped so that 127 times the rounded scale is still a finite FP16 number.
    const half scale = __float2half_rn(fminf(warp_reduce<1, kGroupLanes>(largest, Max{}) / 127, 515.5F));
    if (lane_id() % kGroupLanes == 0)
      (is_key ? page.key_scales : page.value_scales)[lane_id() / kGroupLanes][token] = scale;
    const float divisor = __half2float(scale) > 0 ? __half2float(scale) : 1;
#pragma unroll
    for (int i = 0; i < kLaneDims; ++i) stored.of[i] = 128 + max(-127, min(127, __float2int_rn(x[i] / divisor)));
  } else {
#pragma unroll
    for (int i = 0; i < kLaneDims; ++i) stored.of[i] = __float2half_rn(saturate(x[i], saturations));
  }
  return stored;
}

template <typename Page>
__global__ void prepare_kernel(const __grid_constant__ Attention op, Half* queries, unsigned long long* saturations) {
  const int row = blockIdx.y;
  const int vector = blockIdx.x * kWarps + warp_id();  // Queries, then keys, then values.
  const SequenceRows sequence = op.batch.sequences[row / op.batch.width];
  if (row % op.batch.width >= sequence.rows || vector >= op.query_heads + 2 * op.kv_heads) return;
  const int position = sequence.position + row % op.batch.width;
  const bool is_query = vector < op.query_heads;
  const bool is_key = !is_query && vector < op.query_heads + op.kv_heads;
  const HeadPages<Page> pages(op, sequence.slot, is_query ? 0 : (vector - op.query_heads) % op.kv_heads);
  Page& page = pages[pages.number_of(position)];

  Dims x = Dims::load(op.projected, row, (vector + min(vector, op.query_heads)) * kHeadDim + first_dim());
  if (is_query || is_key) {
    normalize(x, is_query ? op.query_norm : op.key_norm, op.epsilon);
    apply_rope(x, __fmul_rn(static_cast<float>(position), op.rope[lane_id()]));
    if constexpr (Page::kQuantized) apply_hadamard(x);
  }
  if (is_query) {
    Half* out = queries + (std::size_t{1} * row * op.query_heads + vector) * kHeadDim + first_dim();
    *reinterpret_cast<uint4*>(out) = narrow(x, saturations);
    return;
  }
  const int token = position % kPageTokens;
  const StoredDims<Page> stored = encode(x, page, token, is_key, saturations);
  if (is_key) {
    *reinterpret_cast<StoredDims<Page>*>(page.keys[token / kSlabRows].at(token % kSlabRows, first_dim())) = stored;
    return;
  }
#pragma unroll
  for (int i = 0; i < kLaneDims; ++i) {
    *page.values[first_dim() / kSlabRows].at(first_dim() % kSlabRows + i, token) = stored.of[i];
  }
}

}  // namespace

void prepare_attention(const Context& context, const Attention& op, Half* queries) {
  const Grid grid{dim3(ceil_div(op.query_heads + 2 * op.kv_heads, kWarps), op.batch.rows()), kWarps * kWarpSize};
  with_page_type(op.pages.type, [&]<typename Page>(std::type_identity<Page>) {
    launch(context, prepare_kernel<Page>, grid, op, queries, context.saturations);
  });
}

}  // namespace tandem::kernels::cuda
