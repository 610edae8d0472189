// The tensor-core primitive for operands too narrow to fill a slab, such as the vision tower's heads of 72.
//
// A warp holds *strips* of 32 rows by 8 columns in registers, and multiplies them with *cores* of 8 by 8 in shared
// memory, each row of which is one uint4:
//
//   sums[r][n] += sum over k of strip[r][k] * core[n][k]
//
// A lane has four pairs of neighbouring columns of a strip of sums. Narrowed to FP16, they can be the next operand.
#pragma once

#include "kernels/cuda/mma.cuh"

namespace tandem::kernels::cuda {

inline constexpr int kStripRows = 32;
inline constexpr int kCoreSide = 8;
inline constexpr int kLanePairs = 4;

using StripSums = Floats<2 * kLanePairs>;

/// A lane's pair p lies in its row `p % kLaneRows`, which is row(p % kLaneRows) of the strip, and starts at column(p).
template <typename Mma>
struct Strips;

/// Each pair of quads has 8 of the rows.
template <>
struct Strips<VoltaMma> {
  static constexpr int kLaneRows = 2;

  __device__ static int row(int which) {
    return (lane_id() & 12) * 2 + (lane_id() >> 4) * 4 + which * 2 + (lane_id() & 1);
  }
  __device__ static int column(int pair) { return pair / 2 * 4 + (lane_id() & 2); }

  template <typename Combine>
  __device__ static float reduce_row(float value, Combine combine) {
    return warp_reduce<2, 4>(value, combine);
  }

  /// An operand is one whole row, so two lanes swap the halves of their two rows.
  __device__ static uint4 operand(const uint4& pairs) {
    const bool second = (lane_id() & 2) != 0;
    const std::uint32_t low = __shfl_xor_sync(kAllLanes, second ? pairs.x : pairs.y, 2);
    const std::uint32_t high = __shfl_xor_sync(kAllLanes, second ? pairs.z : pairs.w, 2);
    return second ? uint4{low, pairs.y, high, pairs.w} : uint4{pairs.x, low, pairs.z, high};
  }

  __device__ __forceinline__ static void multiply(StripSums& sums, const uint4& strip, const uint4* core) {
    const uint4 mine = core[(lane_id() & 3) + (lane_id() >> 4) * 4];
    mma(sums, strip.x, strip.y, mine.x, mine.y);
    mma(sums, strip.z, strip.w, mine.z, mine.w);
  }

 private:
  __device__ __forceinline__ static void mma(StripSums& sums, std::uint32_t a0, std::uint32_t a1, std::uint32_t b0,
                                             std::uint32_t b1) {
    asm("mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9}, {%10, %11}, "
        "{%0, %1, %2, %3, %4, %5, %6, %7};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]), "+f"(sums[4]), "+f"(sums[5]), "+f"(sums[6]),
          "+f"(sums[7])
        : "r"(a0), "r"(a1), "r"(b0), "r"(b1));
  }
};

/// Two mma.m16n8k8, one above the other.
template <>
struct Strips<TuringMma> {
  static constexpr int kLaneRows = 4;

  __device__ static int row(int which) { return which * 8 + lane_id() / 4; }
  __device__ static int column(int /*pair*/) { return (lane_id() & 3) * 2; }

  template <typename Combine>
  __device__ static float reduce_row(float value, Combine combine) {
    return warp_reduce<1, 4>(value, combine);
  }

  __device__ static uint4 operand(const uint4& pairs) { return pairs; }

  __device__ __forceinline__ static void multiply(StripSums& sums, const uint4& strip, const uint4* core) {
    const std::uint32_t mine = reinterpret_cast<const std::uint32_t*>(core)[lane_id()];
    mma(sums, 0, strip.x, strip.y, mine);
    mma(sums, 4, strip.z, strip.w, mine);
  }

 private:
  __device__ __forceinline__ static void mma(StripSums& sums, int first, std::uint32_t a0, std::uint32_t a1,
                                             std::uint32_t b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[first]), "+f"(sums[first + 1]), "+f"(sums[first + 2]), "+f"(sums[first + 3])
        : "r"(a0), "r"(a1), "r"(b));
  }
};

}  // namespace tandem::kernels::cuda
