#include "kernels/cuda/compact_weights.hpp"

#include "kernels/cuda/compact_choice.cuh"
#include "kernels/cuda/linear.hpp"
#include "kernels/cuda/packing_kernels.cuh"

namespace tandem::kernels::cuda {

void pack_compact(const Context& context, const Segment& segment, const std::byte* rows, std::size_t row_bytes) {
  with_compact_encoding(segment.type,
                        [&]<typename Encoding>(Encoding) { launch_pack<Encoding>(context, segment, rows, row_bytes); });
}

void expand_compact(const Context& context, const Segment& segment, Half* matrix, const Embed& op) {
  with_compact_encoding(segment.type,
                        [&]<typename Encoding>(Encoding) { launch_expand<Encoding>(context, segment, matrix, op); });
}

void launch_compact_product(const Context& context, const Product& product) {
  with_compact_encoding(product.weights.type,
                        [&]<typename Encoding>(Encoding) { launch_encoded<Encoding>(context, product); });
}

}  // namespace tandem::kernels::cuda
