// Attention among a picture's patches. A warp keeps 32 queries of one head in registers, with a running softmax, while
// its block passes the head's spans through shared memory. No score is ever stored.
#include "kernels/cuda/mma_strips.cuh"
#include "kernels/cuda/vision_ops.hpp"
#include "kernels/vision_math.hpp"

namespace tandem::kernels::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kBlockQueries = kThreads / kWarpSize * kStripRows;
constexpr int kDimCores = kMaxVisionHeadDim / kCoreSide;
constexpr int kKeyCores = kSpanPatches / kCoreSide;
constexpr int kStepCores = 4;  ///< Of keys, whose scores are in registers together.
constexpr int kStepKeys = kStepCores * kCoreSide;

/// A row of a core of keys is one patch, and a row of a core of values is one dimension.
struct Span {
  uint4 keys[kKeyCores][kDimCores][kCoreSide];
  uint4 values[kKeyCores][kDimCores][kCoreSide];
};

constexpr int kSpanPieces = sizeof(Span) / sizeof(uint4);
constexpr int kThreadPieces = kSpanPieces / kThreads;
static_assert(sizeof(Span) == kSpanValues * sizeof(Half) && kSpanPieces % kThreads == 0);

__device__ Span* spans_of(const PatchMemory& memory, const PatchRun& run, int head) {
  return reinterpret_cast<Span*>(memory.data + patch_memory_values(head, run.patches()));
}

/// A block fills one span of one head.
__global__ void __launch_bounds__(kSpanPieces / 2)
    store_patches_kernel(StorePatches op, unsigned long long* saturations) {
  const int head = blockIdx.y;
  const int head_dim = op.memory.head_dim;
  const int line = threadIdx.x % kCoreSide;
  const int dim_core = threadIdx.x / kCoreSide % kDimCores;
  const int key_core = threadIdx.x / kCoreSide / kDimCores;
  const int row = blockIdx.x * kSpanPatches + key_core * kCoreSide;
  const int dim = dim_core * kCoreSide;
  const PatchPlace place = place_of(op.run, row + line);
  Floats<kCoreSide> key{};
  Floats<kCoreSide> value{};
  if (dim < head_dim) {
#pragma unroll
    for (int i = 0; i < kCoreSide; ++i) {
      if (row + line < op.run.count) key[i] = turned_value(op.x, row + line, place, head, head_dim, dim + i);
      if (row + i < op.run.count) value[i] = op.x.at(row + i, (op.memory.heads + head) * head_dim + dim + line);
    }
  }
  Span& span = spans_of(op.memory, op.run, head)[op.run.first / kSpanPatches + blockIdx.x];
  span.keys[key_core][dim_core][line] = narrow(key, saturations);
  span.values[key_core][dim_core][line] = narrow(value, saturations);
}

/// Leaves the queries where their results will go, scaled so that scores are powers of two.
__global__ void __launch_bounds__(kThreads) turn_queries_kernel(AttendPatches op, unsigned long long* saturations) {
  const int row = blockIdx.x;
  const int column = (blockIdx.y * kThreads + threadIdx.x) * 2;
  if (column >= op.queries.width) return;
  const int head_dim = op.memory.head_dim;
  const PatchPlace place = place_of(op.run, row);
  const float factor = std::numbers::log2e_v<float> * rsqrtf(static_cast<float>(head_dim));
  const auto query = [&](int i) {
    return factor * turned_value(op.queries, row, place, column / head_dim, head_dim, column % head_dim + i);
  };
  *reinterpret_cast<std::uint32_t*>(op.out.row(row) + column) = narrow(query(0), query(1), saturations);
}

/// One warp's queries and what they have gathered so far.
template <typename Mma>
class Softmax {
 public:
  /// `rows` starts at the warp's first query and the head's first column, and `count` of them exist.
  __device__ Softmax(HalfRows rows, int count, int head_dim) : rows_(rows), count_(count), head_dim_(head_dim) {
#pragma unroll
    for (int core = 0; core < kDimCores; ++core) {
      const auto load = [&](int pair) { return exists(core, pair) ? *pair_at(core, pair) : 0U; };
      queries_[core] = Lanes::operand({load(0), load(1), load(2), load(3)});
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) largest_[row] = -INFINITY;
  }

  /// Reads kStepKeys keys from `first_core` on, of which `keys`, if fewer, exist.
  __device__ __forceinline__ void read(const Span& span, int first_core, int keys) {
    StripSums scores[kStepCores] = {};
#pragma unroll
    for (int dims = 0; dims < kDimCores; ++dims) {
#pragma unroll
      for (int core = 0; core < kStepCores; ++core) {
        Lanes::multiply(scores[core], queries_[dims], span.keys[first_core + core][dims]);
      }
    }
    if (keys < kStepKeys) mask(scores, keys);
    raise_largest(scores);
#pragma unroll
    for (int core = 0; core < kStepCores; ++core) {
      const auto weigh = [&](int pair) {
        const float first = power_of_two(scores[core][2 * pair] - largest_[pair % kRows]);
        const float second = power_of_two(scores[core][2 * pair + 1] - largest_[pair % kRows]);
        totals_[pair % kRows] += first + second;
        return as_bits(__floats2half2_rn(first, second));
      };
      const uint4 weights = Lanes::operand({weigh(0), weigh(1), weigh(2), weigh(3)});
#pragma unroll
      for (int dims = 0; dims < kDimCores; ++dims) {
        Lanes::multiply(sums_[dims], weights, span.values[first_core + core][dims]);
      }
    }
  }

  /// Overwrites the queries with the results, which as means of FP16 values cannot saturate.
  __device__ void finish() {
#pragma unroll
    for (int row = 0; row < kRows; ++row) totals_[row] = __fdividef(1, Lanes::reduce_row(totals_[row], Sum{}));
#pragma unroll
    for (int core = 0; core < kDimCores; ++core) {
#pragma unroll
      for (int pair = 0; pair < kLanePairs; ++pair) {
        const float factor = totals_[pair % kRows];
        if (!exists(core, pair)) continue;
        *pair_at(core, pair) = narrow(sums_[core][2 * pair] * factor, sums_[core][2 * pair + 1] * factor, nullptr);
      }
    }
  }

 private:
  using Lanes = Strips<Mma>;
  static constexpr int kRows = Lanes::kLaneRows;

  __device__ bool exists(int core, int pair) const {
    return core * kCoreSide < head_dim_ && Lanes::row(pair % kRows) < count_;
  }

  __device__ std::uint32_t* pair_at(int core, int pair) const {
    return reinterpret_cast<std::uint32_t*>(rows_.row(Lanes::row(pair % kRows)) + core * kCoreSide +
                                            Lanes::column(pair));
  }

  __device__ __forceinline__ static void mask(StripSums (&scores)[kStepCores], int keys) {
#pragma unroll
    for (int core = 0; core < kStepCores; ++core) {
#pragma unroll
      for (int i = 0; i < 2 * kLanePairs; ++i) {
        if (core * kCoreSide + Lanes::column(i / 2) + i % 2 >= keys) scores[core][i] = -INFINITY;
      }
    }
  }

  /// After the first few spans, most steps bring no larger score and skip the rescaling.
  __device__ __forceinline__ void raise_largest(const StripSums (&scores)[kStepCores]) {
    float largest[kRows];
    bool raised = false;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      largest[row] = largest_[row];
#pragma unroll
      for (int core = 0; core < kStepCores; ++core) {
#pragma unroll
        for (int pair = row; pair < kLanePairs; pair += kRows) {
          largest[row] = fmaxf(largest[row], fmaxf(scores[core][2 * pair], scores[core][2 * pair + 1]));
        }
      }
      raised |= largest[row] > largest_[row];
    }
    if (!__any_sync(kAllLanes, raised)) return;
    float decays[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      largest[row] = Lanes::reduce_row(largest[row], Max{});
      decays[row] = power_of_two(largest_[row] - largest[row]);
      largest_[row] = largest[row];
      totals_[row] *= decays[row];
    }
#pragma unroll
    for (int core = 0; core < kDimCores; ++core) {
#pragma unroll
      for (int i = 0; i < 2 * kLanePairs; ++i) sums_[core][i] *= decays[i / 2 % kRows];
    }
  }

  HalfRows rows_;
  int count_;
  int head_dim_;
  uint4 queries_[kDimCores];
  StripSums sums_[kDimCores] = {};
  float largest_[kRows];
  float totals_[kRows] = {};  ///< Over this lane's columns only.
};

template <typename Mma>
__global__ void __launch_bounds__(kThreads, 2) attend_patches_kernel(AttendPatches op) {
  if constexpr (kCompiles<Mma>) {
    __shared__ Span span;
    const int head = blockIdx.y;
    const int first_query = blockIdx.x * kBlockQueries + warp_id() * kStripRows;
    Softmax<Mma> softmax({op.out.row(first_query) + head * op.memory.head_dim, op.out.stride},
                         op.run.count - first_query, op.memory.head_dim);

    // The next span travels into registers while this one is read.
    const uint4* next = reinterpret_cast<const uint4*>(spans_of(op.memory, op.run, head)) + threadIdx.x;
    uint4 pieces[kThreadPieces];
    const auto fetch = [&] {
#pragma unroll
      for (int i = 0; i < kThreadPieces; ++i) pieces[i] = __ldg(next + i * kThreads);
      next += kSpanPieces;
    };
    fetch();
    for (int keys = op.run.patches(); keys > 0; keys -= kSpanPatches) {
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kThreadPieces; ++i) reinterpret_cast<uint4*>(&span)[i * kThreads + threadIdx.x] = pieces[i];
      __syncthreads();
      if (keys > kSpanPatches) fetch();
#pragma unroll 1
      for (int core = 0; core < kKeyCores && core * kCoreSide < keys; core += kStepCores) {
        softmax.read(span, core, keys - core * kCoreSide);
      }
    }
    softmax.finish();
  }
}

}  // namespace

void store_patches(const Context& context, const StorePatches& op) {
  launch(context, store_patches_kernel, {dim3(ceil_div(op.run.count, kSpanPatches), op.memory.heads), kSpanPieces / 2},
         op, context.saturations);
}

void attend_patches(const Context& context, const AttendPatches& op) {
  launch(context, turn_queries_kernel, {dim3(op.run.count, ceil_div(op.queries.width, 2 * kThreads)), kThreads}, op,
         context.saturations);
  with_primitive(context.primitive, [&]<typename Mma>(Mma) {
    launch(context, attend_patches_kernel<Mma>,
           {dim3(ceil_div(op.run.count, kBlockQueries), op.memory.heads), kThreads}, op);
  });
}

}  // namespace tandem::kernels::cuda
