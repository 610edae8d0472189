#include "kernels/cuda/linear.hpp"

#include "kernels/cuda/compact_weights.hpp"
#include "kernels/cuda/encoding_choice.cuh"

namespace tandem::kernels::cuda {

void launch_product(const Context& context, const Product& product) {
  if (product.weights.compact) return launch_compact_product(context, product);
  with_encoding(product.weights.type, [&]<typename Encoding>(Encoding) { launch_encoded<Encoding>(context, product); });
}

}  // namespace tandem::kernels::cuda
