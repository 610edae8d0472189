#include <algorithm>
#include <cmath>

#include "kernels/cpu/kv_page.hpp"
#include "kernels/cpu/ops.hpp"

namespace tandem::kernels::cpu {

void mean_keys(const MeanKeys& op, Context& context) {
  context.pool.for_each(op.count * op.kv_heads, [&](int task, Scratch& scratch) {
    const int index = task / op.kv_heads;
    const int head = task % op.kv_heads;
    DecodedPage& decoded = *scratch.take<DecodedPage>();
    visit_head_page(op.layer, std::ptrdiff_t{op.pages[index]} * op.kv_heads + head,
                    [&](const auto& page) { page.decode(decoded); });
    float sums[kHeadDim] = {};
    for (const auto& panel : decoded.keys) {
      for (int dim = 0; dim < kHeadDim; ++dim) {
        for (const float key : panel[dim]) sums[dim] += key;
      }
    }
    if (op.layer.type != KvType::kF16) hadamard(sums);
    const float squares = sum_of_squares(sums + kRotaryDim, kContentDims);
    scale(sums, kHeadDim, squares == 0 ? 0 : 1 / std::sqrt(squares));
    std::copy_n(sums + kRotaryDim, kContentDims, op.out + std::ptrdiff_t{index} * op.out_stride + head * kContentDims);
  });
}

void sum_queries(const SumQueries& op, Context& context) {
  const int group = op.query_heads / op.kv_heads;
  context.pool.for_each(op.kv_heads, [&](int kv_head, Scratch&) {
    for (int index = 0; index < op.rows * group; ++index) {
      float query[kHeadDim];
      const int head = kv_head * group + index % group;
      read_columns(op.projected, op.first_row + index / group, 2 * head * kHeadDim, kHeadDim, query);
      normalize(query, kHeadDim, op.query_norm, op.epsilon);
      for (int i = 0; i < kContentDims; ++i) op.sums[kv_head * kContentDims + i] += query[kRotaryDim + i];
    }
  });
}

}  // namespace tandem::kernels::cpu
