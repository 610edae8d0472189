// Small device functions and the launcher that all kernels share.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>

#include "kernels/cuda/runtime.hpp"
#include "kernels/views.hpp"

namespace tandem::kernels::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFFU;

struct Grid {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;  ///< Dynamic shared memory.
};

template <typename... Params, typename... Args>
void launch(const Context& context, void (*kernel)(Params...), const Grid& grid, const Args&... args) {
  constexpr int kSharedWithoutOptIn = 32 << 10;  // 48 KiB, less room for a kernel's static arrays.
  if (grid.shared_bytes > kSharedWithoutOptIn) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, grid.shared_bytes));
  }
  kernel<<<grid.blocks, grid.threads, grid.shared_bytes, context.stream>>>(args...);
  check(cudaGetLastError());
}

__device__ __forceinline__ int lane_id() { return static_cast<int>(threadIdx.x % kWarpSize); }
__device__ __forceinline__ int warp_id() { return static_cast<int>(threadIdx.x / kWarpSize); }

__device__ __forceinline__ half2 as_half2(std::uint32_t bits) { return reinterpret_cast<const half2&>(bits); }
__device__ __forceinline__ std::uint32_t as_bits(half2 pair) { return reinterpret_cast<const std::uint32_t&>(pair); }

/// `index` must be known at compile time once loops are unrolled, or the vector leaves its registers.
__device__ __forceinline__ std::uint32_t word(const uint4& vector, int index) {
  return index == 0 ? vector.x : index == 1 ? vector.y : index == 2 ? vector.z : vector.w;
}

/// Loads data that is read once, and so should not displace anything from L1.
__device__ __forceinline__ uint4 load_streaming(const uint4* from) {
  uint4 value;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(from));
  return value;
}

inline constexpr int kFetchBytes = 64;

/// Asks L2 for the kFetchBytes around an address, and does not wait.
__device__ __forceinline__ void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// A warp does so for all the bytes from `data` on.
__device__ __forceinline__ void prefetch(const void* data, int bytes) {
#pragma unroll 1
  for (int offset = lane_id() * kFetchBytes; offset < bytes; offset += kWarpSize * kFetchBytes)
    prefetch_line(static_cast<const std::byte*>(data) + offset);
}

/// Each kThreads adjacent threads do so for kBytes from their `data` on. Unrolled, for kernels with no register to
/// spare.
template <int kBytes, int kThreads>
__device__ __forceinline__ void prefetch(const void* data) {
#pragma unroll
  for (int first = 0; first < kBytes; first += kThreads * kFetchBytes) {
    const int offset = first + threadIdx.x % kThreads * kFetchBytes;
    if (offset < kBytes) prefetch_line(static_cast<const std::byte*>(data) + offset);
  }
}

// Only volatile accesses are sure to cross to another SM or device, and to see what came from one.
__device__ __forceinline__ void store_volatile(uint4* to, const uint4& packet) {
  asm volatile("st.volatile.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(packet.x), "r"(packet.y),
               "r"(packet.z), "r"(packet.w)
               : "memory");
}

__device__ __forceinline__ uint4 load_volatile(const uint4* from) {
  uint4 packet;
  asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(packet.x), "=r"(packet.y), "=r"(packet.z), "=r"(packet.w)
               : "l"(from)
               : "memory");
  return packet;
}

/// Bytes 2 * pair and 2 * pair + 1 of `bytes`, each a signed integer stored plus 128. Exact.
__device__ __forceinline__ half2 biased_bytes_to_half2(std::uint32_t bytes, int pair) {
  // Under the byte 0x64, a byte b reads as the FP16 number 1024 + b.
  return __hsub2(as_half2(__byte_perm(bytes, 0x64646464U, pair == 0 ? 0x4140 : 0x4342)), __float2half2_rn(1152));
}

/// Eight such bytes as FP16, times `scales`, which holds a pair of factors for each pair of values.
__device__ __forceinline__ uint4 scale_biased_bytes(std::uint32_t low, std::uint32_t high, const uint4& scales) {
  return {as_bits(__hmul2(biased_bytes_to_half2(low, 0), as_half2(scales.x))),
          as_bits(__hmul2(biased_bytes_to_half2(low, 1), as_half2(scales.y))),
          as_bits(__hmul2(biased_bytes_to_half2(high, 0), as_half2(scales.z))),
          as_bits(__hmul2(biased_bytes_to_half2(high, 1), as_half2(scales.w)))};
}

__device__ __forceinline__ uint4 repeat(half value) {
  const std::uint32_t pair = as_bits(__half2half2(value));
  return {pair, pair, pair, pair};
}

/// Consecutive values of a row, in registers. Their address must be a multiple of 16 bytes.
template <int kCount>
struct Floats {
  float values[kCount];

  __device__ float& operator[](int index) { return values[index]; }
  __device__ float operator[](int index) const { return values[index]; }

  __device__ static Floats load(const float* from) {
    Floats result;
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      const float4 part = *reinterpret_cast<const float4*>(from + i);
      result[i] = part.x, result[i + 1] = part.y, result[i + 2] = part.z, result[i + 3] = part.w;
    }
    return result;
  }

  /// Adds the planes in order, with several loads in flight.
  __device__ static Floats load(const Partials& partials, int row, int column) {
    constexpr int kInFlight = 24 / kCount;
    const float* from = partials.row(row) + column;
    Floats sum = load(from);
    for (int first = 1; first < partials.planes; first += kInFlight) {
      Floats parts[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i < partials.planes) parts[i] = load(from + (first + i) * partials.plane_stride);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) sum += parts[i];
    }
    return sum;
  }

  __device__ void store(float* to) const {
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      *reinterpret_cast<float4*>(to + i) = {values[i], values[i + 1], values[i + 2], values[i + 3]};
    }
  }

  __device__ Floats& operator+=(const Floats& other) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] += other[i];
    return *this;
  }

  __device__ Floats& operator*=(float factor) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = __fmul_rn(values[i], factor);
    return *this;
  }

  [[nodiscard]] __device__ float sum_of_squares() const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) sum = fmaf(values[i], values[i], sum);
    return sum;
  }
};

/// Clamps to FP16's range, and counts that in `saturations` if it is not null. A NaN passes.
template <int kCount>
__device__ __forceinline__ Floats<kCount> saturate(Floats<kCount> x, unsigned long long* saturations) {
  constexpr float kLargestHalf = 65504;
  float largest = 0;
#pragma unroll
  for (const float value : x.values) largest = fmaxf(largest, fabsf(value));
  if (__builtin_expect(saturations != nullptr && largest <= kLargestHalf, true)) return x;

  unsigned long long count = 0;
#pragma unroll
  for (float& value : x.values) {
    if (fabsf(value) > kLargestHalf) value = copysignf(kLargestHalf, value), ++count;
  }
  if (saturations != nullptr) atomicAdd(saturations, count);
  return x;
}

/// Values 2 * pair and 2 * pair + 1, which must be in FP16's range.
template <int kCount>
__device__ __forceinline__ std::uint32_t half_pair(const Floats<kCount>& x, int pair) {
  return as_bits(__floats2half2_rn(x[2 * pair], x[2 * pair + 1]));
}

__device__ __forceinline__ std::uint32_t narrow(float low, float high, unsigned long long* saturations) {
  return half_pair(saturate(Floats<2>{low, high}, saturations), 0);
}

__device__ __forceinline__ uint2 narrow(Floats<4> x, unsigned long long* saturations) {
  x = saturate(x, saturations);
  return {half_pair(x, 0), half_pair(x, 1)};
}

__device__ __forceinline__ uint4 narrow(Floats<8> x, unsigned long long* saturations) {
  x = saturate(x, saturations);
  return {half_pair(x, 0), half_pair(x, 1), half_pair(x, 2), half_pair(x, 3)};
}

__device__ __forceinline__ Floats<8> widen(const uint4& halves) {
  Floats<8> result;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float2 pair = __half22float2(as_half2(word(halves, i)));
    result[2 * i] = pair.x, result[2 * i + 1] = pair.y;
  }
  return result;
}

__device__ __forceinline__ float power_of_two(float exponent) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(exponent));
  return result;
}

__device__ __forceinline__ float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }
__device__ __forceinline__ float silu(float x) { return __fmul_rn(x, sigmoid(x)); }

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return max(a, b);
  }
};

/// Combines the lanes whose ids differ only in the bits from `kFirstBit` up to but excluding `kEndBit`, both as masks.
/// They all get the same result.
template <int kFirstBit = 1, int kEndBit = kWarpSize, typename T, typename Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int bit = kFirstBit; bit < kEndBit; bit *= 2) value = combine(value, __shfl_xor_sync(kAllLanes, value, bit));
  return value;
}

/// Every thread of a block of whole warps must call it, and gets the same result. A kernel's first call saves a barrier
/// by saying so.
template <typename T, typename Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine, T identity, bool is_first = false) {
  __shared__ T of_warp[kWarpSize];
  value = warp_reduce(value, combine);
  if (!is_first) __syncthreads();  // The last call's readers are done.
  if (lane_id() == 0) of_warp[warp_id()] = value;
  __syncthreads();
  return warp_reduce(lane_id() < blockDim.x / kWarpSize ? of_warp[lane_id()] : identity, combine);
}

/// Maps floats to integers of the same order, and back.
__device__ __forceinline__ std::uint32_t to_ordered(float value) {
  const std::uint32_t bits = __float_as_uint(value);
  return (bits >> 31U) != 0 ? ~bits : bits | 0x80000000U;
}

__device__ __forceinline__ float from_ordered(std::uint32_t ordered) {
  return __uint_as_float((ordered >> 31U) != 0 ? ordered & 0x7FFFFFFFU : ~ordered);
}

}  // namespace tandem::kernels::cuda
