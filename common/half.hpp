// IEEE 754 binary16 on the host, with no help from the compiler or the CPU.
#pragma once

#include <bit>
#include <cstdint>

namespace tandem {

/// Has the layout of CUDA's `__half`.
struct Half {
  std::uint16_t bits;
};

/// Exact. It has no branches, so loops over it vectorize, and it computes on no subnormal float, which is slow.
inline float to_float(Half value) {
  constexpr std::uint32_t kRebias = (127U - 15U) << 23U;
  const std::uint32_t sign = (value.bits & 0x8000U) << 16U;
  const std::int32_t magnitude = value.bits & 0x7FFF;
  const std::uint32_t if_subnormal = 0U - static_cast<std::uint32_t>(magnitude < 0x0400);
  const std::uint32_t if_not_finite = 0U - static_cast<std::uint32_t>(magnitude >= 0x7C00);
  const std::uint32_t normal = (static_cast<std::uint32_t>(magnitude) << 13U) + kRebias + (if_not_finite & kRebias);
  const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>(sign | (subnormal & if_subnormal) | (normal & ~if_subnormal));
}

/// Rounds to nearest, ties to even. Magnitudes from 65520 on become infinity.
inline Half to_half(float value) {
  constexpr std::uint32_t kRebias = (127U - 15U) << 23U;
  const std::uint32_t magnitude = std::bit_cast<std::uint32_t>(value) & 0x7FFFFFFFU;
  const std::uint32_t sign = (std::bit_cast<std::uint32_t>(value) >> 16U) & 0x8000U;
  std::uint32_t bits = 0;
  if (magnitude >= std::bit_cast<std::uint32_t>(65536.0F)) {
    bits = magnitude > 0x7F800000U ? 0x7E00U : 0x7C00U;
  } else if (magnitude < std::bit_cast<std::uint32_t>(0x1p-14F)) {
    // Floats near 0.5 are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
    bits = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - std::bit_cast<std::uint32_t>(0.5F);
  } else {
    const std::uint32_t odd = (magnitude >> 13U) & 1U;
    bits = (magnitude - kRebias + 0xFFFU + odd) >> 13U;
  }
  return {static_cast<std::uint16_t>(sign | bits)};
}

}  // namespace tandem
