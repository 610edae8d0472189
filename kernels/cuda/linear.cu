#include "kernels/cuda/linear.hpp"

#include "kernels/cuda/compact_weights.hpp"
#include "kernels/cuda/encoding_choice.cuh"

namespace tandem::kernels::cuda {

/// In linear_shared_table.cu.
void launch_shared_table(const Context& context, const Product& product);

void launch_product(const Context& context, const Product& product) {
  if (product.weights.compact) return launch_compact_product(context, product);
  with_encoding(product.weights.type, [&]<typename Encoding>(Encoding) {
    if (std::is_same_v<Encoding, TableEncoding> && product.tokens <= kTileRows)
      return launch_shared_table(context, product);
    launch_encoded<Encoding>(context, product);
  });
}

}  // namespace tandem::kernels::cuda
