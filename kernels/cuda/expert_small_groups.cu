// Products with experts that have few rows each, as in a round. Their time is that of reading the weights, and an
// expert is small, so the warps of a block split a row's steps and all their loads are in flight at once.
//
// A block works through *tasks*: a group, with as many slabs of its expert as the block has warps for. An expert with
// more rows than a group holds has adjacent groups, which find its weights in L2. The split depends on the matrix
// alone, and its parts are added in order, so no row's result depends on the others.
#include <algorithm>
#include <bit>

#include "common/error.hpp"
#include "kernels/cuda/expert_product.cuh"

namespace tandem::kernels::cuda {
namespace {

static_assert(kSmallGroup == kTileRows);
constexpr int kBlocksPerSm = 2;

/// How a product is cut into tasks.
struct Tasks {
  int splits;  ///< The warps that share a slab. Warp s of them takes steps s, s + splits and so on.
  int of_group;

  explicit Tasks(const ExpertProduct& product)
      : splits(std::min<int>(kExpertWarps, std::bit_floor<unsigned>(product.steps))),
        of_group(product.outputs / kSlabRows * splits / kExpertWarps) {}

  [[nodiscard]] __device__ int split() const { return warp_id() % splits; }
  /// Of this warp's slab.
  [[nodiscard]] __device__ int first_row(int task) const {
    return (task % of_group * kExpertWarps + warp_id()) / splits * kSlabRows;
  }
  /// -1 after the last task.
  [[nodiscard]] __device__ int expert(const Groups& groups, int task) const {
    return task < groups.most * of_group ? __ldg(groups.experts + task / of_group) : -1;
  }
};

/// The first warp of each slab gets the sum of its warps' tiles.
__device__ __forceinline__ void add_splits(Tile& tile, const Tasks& tasks) {
  __shared__ float4 parts[kExpertWarps][2][kWarpSize];
  __syncthreads();  // The last task's parts have been read.
#pragma unroll
  for (int i = 0; i < 2; ++i) tile.of[i].store(&parts[warp_id()][i][lane_id()].x);
  __syncthreads();
  if (tasks.split() != 0) return;
#pragma unroll
  for (int split = 1; split < kExpertWarps; ++split) {
    if (split >= tasks.splits) continue;
#pragma unroll
    for (int i = 0; i < 2; ++i) tile.of[i] += Floats<4>::load(&parts[warp_id() + split][i][lane_id()].x);
  }
}

template <typename Mma>
__global__ void __launch_bounds__(kExpertThreads, kBlocksPerSm)
    small_groups_kernel(const __grid_constant__ ExpertProduct product, const Tasks tasks) {
  if constexpr (kCompiles<Mma>) {
    __shared__ PairColumns::Shared staged[kExpertWarps];
    const Groups& groups = product.groups;
    int expert = tasks.expert(groups, blockIdx.x);
    for (int task = blockIdx.x; task < groups.most * tasks.of_group; task += gridDim.x) {
      const int pair = __ldg(groups.pairs + task / tasks.of_group * kSmallGroup + lane_id() % kSmallGroup);
      const int next_expert = tasks.expert(groups, task + gridDim.x);
      if (expert < 0) return;
      const ExpertMatrix matrix = product.matrices[expert];
      const ExpertMatrix next_matrix = product.matrices[max(next_expert, 0)];
      const int first_row = tasks.first_row(task);
      if (matrix.row_scales != nullptr) prefetch(matrix.row_scales + first_row, sizeof(float) * kSlabRows);

      Tile tile[1] = {};
#pragma unroll 1
      for (int step = tasks.split(); step < product.steps; step += tasks.splits) {
        PairColumns columns;
        columns.load(product, PairColumns::row_of(product, pair), step);
        // The memory works on the next task while this one is decoded.
        if (next_expert >= 0) {
          prefetch(step_at(product, next_matrix, tasks.first_row(task + gridDim.x), step), next_matrix.step_bytes);
        }
        __syncwarp();
        columns.store(staged[warp_id()].pieces);
        __syncwarp();
        with_step<Mma>(matrix, step_at(product, matrix, first_row, step),
                       [&](int slab, auto decode) { Mma::multiply(tile, staged[warp_id()], slab, decode); });
      }

      const Floats<4> row_scales = load_row_scales(matrix, first_row + Mma::first_row());
      if (tasks.splits > 1) add_splits(tile[0], tasks);
      if (tasks.split() == 0) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          write_outputs(product, __shfl_sync(kAllLanes, pair, Mma::narrow_row(i)), first_row + Mma::first_row(),
                        tile[0].of[i], row_scales);
        }
      }
      expert = next_expert;
    }
  }
}

template <typename Encoding, int kPlace = 0>
int place_of() {
  if constexpr (kPlace == std::tuple_size_v<ExpertEncodings>) {
    throw Error("the experts' kernels lack the encoding of these weights");
  } else {
    return std::is_same_v<Encoding, std::tuple_element_t<kPlace, ExpertEncodings>> ? kPlace
                                                                                   : place_of<Encoding, kPlace + 1>();
  }
}

}  // namespace

int expert_encoding(BlockType type) {
  return with_encoding(type, []<typename Encoding>(Encoding) { return place_of<Encoding>(); });
}

void launch_small_groups(const Context& context, const ExpertProduct& product) {
  const Tasks tasks(product);
  const int blocks = std::min(product.groups.most * tasks.of_group, kBlocksPerSm * context.multiprocessors);
  with_primitive(context.primitive, [&]<typename Mma>(Mma) {
    launch(context, small_groups_kernel<Mma>, {dim3(blocks), kExpertThreads}, product, tasks);
  });
}

}  // namespace tandem::kernels::cuda
