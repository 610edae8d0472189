// One launch of the linear kernel.
#pragma once

#include "kernels/cuda/packed_weights.hpp"

namespace tandem::kernels::cuda {

inline constexpr int kBlockOutputs = 128;
inline constexpr int kWarpOutputs = 32;

/// Where each warp of a product starts to read.
struct Streams {
  const std::byte* records;
  int record_bytes;
  int row_records;
  int planes;
  int count;       ///< Slab rows times planes.
  int head_bytes;  ///< Of each, to prefetch.
};

struct Product {
  Segment weights;
  HalfRows x;
  int tokens;
  float* planes;  ///< [plane][token][stride].
  int stride;
  int plane_stride;
  HalfRows gated_out;  ///< If not null, the rows are interleaved, and SwiGLU goes here instead.
  unsigned long long* saturations;

  Streams next;
};

void launch_product(const Context& context, const Product& product, int planes);

/// The same, if the weights have this encoding.
template <typename Encoding>
void launch_encoded(const Context& context, const Product& product, int planes);

}  // namespace tandem::kernels::cuda
