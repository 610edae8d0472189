// Arithmetic in forms that the compiler vectorizes. The order of operations is spelled out, and the library is built
// without contraction into FMA, so a value has the same bits in a vector lane and in a loop's scalar remainder.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstdint>

#include "common/half.hpp"
#include "kernels/views.hpp"

/// Compiles a function, with all that it calls, once for AVX2 with FMA and once for any x86-64.
#if defined(__x86_64__) && !defined(__clang__) && __GNUC__ >= 12
#define TANDEM_VECTORIZED __attribute__((target_clones("arch=x86-64-v3", "default"), flatten))
#else
#define TANDEM_VECTORIZED
#endif

namespace tandem::kernels::cpu {

inline constexpr int kLanes = 8;

/// Eight floats at any address.
using Vector [[gnu::vector_size(kLanes * sizeof(float)), gnu::aligned(alignof(float))]] = float;

inline Vector& vector_at(float* values) { return *reinterpret_cast<Vector*>(values); }
inline const Vector& vector_at(const float* values) { return *reinterpret_cast<const Vector*>(values); }

inline float sum_lanes(const Vector& v) { return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7])); }

/// `count` is a multiple of kLanes.
inline float sum_of_squares(const float* values, int count) {
  Vector sums{};
  for (int i = 0; i < count; i += kLanes) sums += vector_at(values + i) * vector_at(values + i);
  return sum_lanes(sums);
}

inline void scale(float* values, int count, float factor) {
  for (int i = 0; i < count; ++i) values[i] *= factor;
}

/// What x is multiplied by to get x / sqrt(mean(x^2) + epsilon).
inline float inverse_rms(const float* values, int count, float epsilon) {
  return 1 / std::sqrt(sum_of_squares(values, count) / static_cast<float>(count) + epsilon);
}

/// N of norm.hpp, in place.
inline void normalize(float* values, int count, const float* weight, float epsilon) {
  const float factor = inverse_rms(values, count, epsilon);
  for (int i = 0; i < count; ++i) values[i] = values[i] * factor * (1 + weight[i]);
}

/// e^x within 3e-7, relatively. It stops growing at 88, and is 0 below -64, so that products with it are not subnormal.
inline float exponential(float x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  constexpr float kLn2High = 0.693359375F;
  constexpr float kLn2Low = -2.12194440e-4F;
  const float bounded = x > 88 ? 88 : x;
  const float shifted = bounded * 1.44269504F + kRounder;
  const float power = shifted - kRounder;
  const float r = bounded - power * kLn2High - power * kLn2Low;
  const float series = 1 + r * (1 + r * (1.0F / 2 + r * (1.0F / 6 + r * (1.0F / 24 + r * (1.0F / 120 + r / 720)))));
  const float result = series * std::bit_cast<float>((std::bit_cast<std::uint32_t>(shifted) + 127U) << 23U);
  return x < -64 ? 0 : result;
}

inline float sigmoid(float x) { return 1 / (1 + exponential(-x)); }
inline float silu(float x) { return x * sigmoid(x); }

/// Adds up the planes of `count` columns.
inline void read_columns(const Partials& partials, int row, int first, int count, float* out) {
  const float* plane = partials.row(row) + first;
  std::copy_n(plane, count, out);
  for (int index = 1; index < partials.planes; ++index) {
    plane += partials.plane_stride;
    for (int i = 0; i < count; ++i) out[i] += plane[i];
  }
}

inline void widen(const Half* values, int count, float* out) {
  for (int i = 0; i < count; ++i) out[i] = to_float(values[i]);
}

using SaturationCount = std::atomic<std::uint64_t>;

inline void narrow(const float* values, int count, Half* out, SaturationCount& saturations) {
  constexpr float kLargest = 65504;
  int clamped = 0;
  for (int i = 0; i < count; ++i) {
    const bool too_large = std::abs(values[i]) > kLargest;
    clamped += too_large ? 1 : 0;
    out[i].bits = to_half(too_large ? std::copysign(kLargest, values[i]) : values[i]).bits;
  }
  if (clamped > 0) saturations += clamped;
}

}  // namespace tandem::kernels::cpu
