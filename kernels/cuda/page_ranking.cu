// A warp takes a whole vector, as in head.cuh. Its first lanes hold the rotary dimensions, which count for nothing.
#include "kernels/cuda/kv_page.cuh"
#include "kernels/cuda/ops.hpp"

namespace tandem::kernels::cuda {
namespace {

constexpr int kQueryWarps = 32;

/// Blocks of one warp: x is the page, y the KV head.
template <typename Page>
__global__ void mean_keys_kernel(MeanKeys op) {
  Page& page = reinterpret_cast<Page*>(op.layer.data)[std::ptrdiff_t{op.pages[blockIdx.x]} * op.kv_heads + blockIdx.y];
  Dims sum{};
#pragma unroll 4
  for (int token = 0; token < kPageTokens; ++token) sum += widen(page.key_piece(token, first_dim()));
  if constexpr (Page::kQuantized) apply_hadamard(sum);
  const bool is_content = first_dim() >= kRotaryDim;
  const float squares = warp_reduce(is_content ? sum.sum_of_squares() : 0, Sum{});
  if (!is_content) return;
  sum *= squares == 0 ? 0 : rsqrtf(squares);
  float* out = op.out + std::ptrdiff_t{op.out_stride} * blockIdx.x + blockIdx.y * kContentDims;
#pragma unroll
  for (int i = 0; i < kLaneDims; ++i) out[first_dim() - kRotaryDim + i] = sum[i];
}

/// A block for each KV head, which adds its warps' sums in order.
__global__ void __launch_bounds__(kQueryWarps* kWarpSize) sum_queries_kernel(SumQueries op) {
  alignas(16) __shared__ float of_warp[kQueryWarps][kHeadDim];
  const int group = op.query_heads / op.kv_heads;
  Dims sum{};
  for (int index = warp_id(); index < op.rows * group; index += kQueryWarps) {
    const int head = blockIdx.x * group + index % group;
    Dims query = Dims::load(op.projected, op.first_row + index / group, 2 * head * kHeadDim + first_dim());
    normalize(query, op.query_norm, op.epsilon);
    sum += query;
  }
  sum.store(of_warp[warp_id()] + first_dim());
  __syncthreads();
  if (threadIdx.x >= kContentDims) return;
  float total = 0;
  for (const auto& part : of_warp) total += part[kRotaryDim + threadIdx.x];
  op.sums[blockIdx.x * kContentDims + threadIdx.x] += total;
}

}  // namespace

void mean_keys(const Context& context, const MeanKeys& op) {
  if (op.count == 0) return;
  with_page_type(op.layer.type, [&]<typename Page>(std::type_identity<Page>) {
    launch(context, mean_keys_kernel<Page>, {dim3(op.count, op.kv_heads), kWarpSize}, op);
  });
}

void sum_queries(const Context& context, const SumQueries& op) {
  launch(context, sum_queries_kernel, {dim3(op.kv_heads), kQueryWarps * kWarpSize}, op);
}

}  // namespace tandem::kernels::cuda
