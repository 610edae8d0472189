// Which encoding holds the compact form of each type that has one.
#pragma once

#include "kernels/cuda/low_bit_encodings.cuh"

namespace tandem::kernels::cuda {

/// Calls `visit` with a value of that encoding.
template <typename Visitor>
void with_compact_encoding(BlockType type, Visitor visit) {
  if (type == BlockType::kQ2_K) return visit(TwoBitEncoding{});
  if (type == BlockType::kQ3_K) return visit(ThreeBitEncoding{});
  if (const std::optional<Factoring> factoring = factoring_of(type)) {
    return factoring->run_values == kPieceColumns ? visit(WideGridEncoding{}) : visit(NarrowGridEncoding{});
  }
  if (type == BlockType::kQ1_0) return visit(TernaryEncoding<SignBits>{});
  if (type == BlockType::kTQ1_0 || type == BlockType::kPTQ1_0) return visit(TernaryEncoding<Trits>{});
  visit(TernaryEncoding<BitPairs>{});
}

}  // namespace tandem::kernels::cuda
