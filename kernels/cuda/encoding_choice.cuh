// Which encoding holds each type.
#pragma once

#include "common/quant/codes.hpp"
#include "kernels/cuda/float_encodings.cuh"
#include "kernels/cuda/table_encoding.cuh"

namespace tandem::kernels::cuda {

/// Calls `visit` with a value of the encoding that holds `type`.
template <typename Visitor>
auto with_encoding(BlockType type, Visitor visit) {
  if (type == BlockType::kQ4_K) return visit(AffineEncoding<4>{});
  if (type == BlockType::kQ5_K) return visit(AffineEncoding<5>{});
  if (type == BlockType::kQ6_K) return visit(SixBitEncoding{});
  if (type == BlockType::kQ8_0) return visit(EightBitEncoding{});
  const std::optional<Coding> coding = coding_of(type);
  if (!coding) return visit(HalfEncoding{});
  if (coding->kind == CodeKind::kE2M1) return visit(Fp4Encoding{});
  if (coding->kind == CodeKind::kE4M3) return visit(Fp8Encoding{});
  if (coding->kind == CodeKind::kTable) return visit(TableEncoding{});
  if (coding->bits == 2) return visit(GroupedEncoding<IntegerLevels<2>>{});
  if (coding->bits == 4) return visit(GroupedEncoding<IntegerLevels<4>>{});
  if (coding->bits == 5) return visit(GroupedEncoding<IntegerLevels<5>>{});
  return visit(GroupedEncoding<IntegerLevels<6>>{});
}

}  // namespace tandem::kernels::cuda
