// Norm, RoPE, rotation and storage. A warp takes one query, key or value vector.
#include "kernels/cuda/attention.cuh"

namespace tandem::kernels::cuda {
namespace {

constexpr int kWarps = 4;

/// Lane i works out the turn of pair i. Lanes 0 to 3 hold the pairs' first members, and lanes 4 to 7 their second ones.
__device__ void apply_rope(Dims& x, const Attention& op, int row) {
  constexpr int kHalfLanes = kRotaryPairs / kLaneDims;
  const double angle = rotary_position(op.batch, row, lane_id()) * double{op.rope.frequencies[lane_id()]};
  const double turns = angle * (std::numbers::inv_pi / 2);
  float sine = 0;
  float cosine = 0;
  sincospif(2 * static_cast<float>(turns - rint(turns)), &sine, &cosine);
  sine *= op.rope.magnitude;
  cosine *= op.rope.magnitude;
#pragma unroll
  for (int i = 0; i < kLaneDims; ++i) {
    const int pair = lane_id() % kHalfLanes * kLaneDims + i;
    const float own = x[i] * __shfl_sync(kAllLanes, cosine, pair);
    const float other = __shfl_xor_sync(kAllLanes, x[i], kHalfLanes) * __shfl_sync(kAllLanes, sine, pair);
    if (lane_id() < 2 * kHalfLanes) x[i] = lane_id() < kHalfLanes ? own - other : own + other;
  }
}

template <typename Page>
__device__ void store_key(const Dims& x, Page& page, int token) {
  using Keys = typename Page::Keys;
  const Encoded encoded = Keys::encode(x);
  page.keys[token / kSlabRows].at(token % kSlabRows, first_dim()) = pack<Keys>(encoded);
  if constexpr (Page::kQuantized) {
    if (first_dim() % kKvGroup == 0) page.key_scales[first_dim() / kKvGroup][token] = encoded.scale;
  }
}

template <typename Page>
__device__ void store_value(const Dims& x, Page& page, int token) {
  using Values = typename Page::Values;
  const Encoded encoded = Values::encode(x);
#pragma unroll
  for (int i = 0; i < kLaneDims; ++i) {
    Values::put(page.values[first_dim() / kSlabRows].at(first_dim() % kSlabRows + i, token), token % kPieceColumns,
                encoded.codes[i]);
  }
  if constexpr (Page::kQuantized) {
    auto* scales = reinterpret_cast<half*>(&page.value_scales[first_dim() / kKvGroup][token]);
    if (first_dim() % Values::kGroup == 0) scales[first_dim() % kKvGroup / Values::kGroup] = encoded.scale;
  }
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
    apply_rope(x, op, row);
    if constexpr (Page::kQuantized) apply_hadamard(x);
  }
  if (is_query) {
    Half* out = queries + std::ptrdiff_t{vector_index(op, row, vector)} * kHeadDim + first_dim();
    *reinterpret_cast<uint4*>(out) = narrow(x, saturations);
    return;
  }
  x = saturate(x, saturations);
  is_key ? store_key(x, page, position % kPageTokens) : store_value(x, page, position % kPageTokens);
}

}  // namespace

void prepare_attention(const Context& context, const Attention& op, Half* queries) {
  const Grid grid{dim3(ceil_div(op.query_heads + 2 * op.kv_heads, kWarps), op.batch.rows()), kWarps * kWarpSize};
  with_page_type(op.pages.type, [&]<typename Page>(std::type_identity<Page>) {
    launch(context, prepare_kernel<Page>, grid, op, queries, context.saturations);
  });
}

}  // namespace tandem::kernels::cuda
