// Products with experts that have few rows each, as in a round. Their time is that of reading the weights, and an
// expert is small, so the warps of a block split a row's steps and all their loads are in flight at once.
//
// A block takes the same rows of one group's expert after another. An expert with more rows than a group holds has
// adjacent groups, which run side by side and share its weights in L2. The split depends on the matrix alone, and its
// parts are added in order, so no row's result depends on the others.
#include <algorithm>
#include <bit>

#include "common/error.hpp"
#include "kernels/cuda/expert_product.cuh"

namespace tandem::kernels::cuda {
namespace {

static_assert(kSmallGroup == kTileRows);
constexpr int kBlocksPerSm = 2;

/// The first warp of each slab gets the sum of its warps' tiles.
__device__ __forceinline__ void add_splits(Tile& tile, int own_split, int splits) {
  __shared__ float4 parts[kExpertWarps][2][kWarpSize];
  __syncthreads();  // The last group's parts have been read.
#pragma unroll
  for (int i = 0; i < 2; ++i) tile.of[i].store(&parts[warp_id()][i][lane_id()].x);
  __syncthreads();
  if (own_split != 0) return;
#pragma unroll
  for (int split = 1; split < kExpertWarps; ++split) {
    if (split >= splits) continue;
#pragma unroll
    for (int i = 0; i < 2; ++i) tile.of[i] += Floats<4>::load(&parts[warp_id() + split][i][lane_id()].x);
  }
}

/// Blocks: x selects the expert's rows, and y the first group. Each slab has `splits` warps, a power of two, and warp s
/// of them takes steps s, s + splits and so on.
template <typename Mma>
__global__ void __launch_bounds__(kExpertThreads, kBlocksPerSm)
    small_groups_kernel(const __grid_constant__ ExpertProduct product, int splits) {
  if constexpr (kCompiles<Mma>) {
    __shared__ PairColumns::Shared staged[kExpertWarps];
    const Groups& groups = product.groups;
    const int split = warp_id() & (splits - 1);
    int first_row = ((blockIdx.x * kExpertWarps + warp_id()) >> (__ffs(splits) - 1)) * kSlabRows;
    const auto expert_of = [&](int group) { return group < groups.most ? __ldg(groups.experts + group) : -1; };
    const auto pair_of = [&](int group) {
      return group < groups.most ? __ldg(groups.pairs + group * kSmallGroup + PairColumns::tile_row()) : -1;
    };

    int expert = expert_of(blockIdx.y);
    for (int group = blockIdx.y;; group += gridDim.y) {
      asm volatile("" : "+r"(first_row));  // Or the addresses that follow from it would hold registers all through.
      const int pair = pair_of(group);
      const int next_expert = expert_of(group + gridDim.y);
      if (expert < 0) return;
      const ExpertMatrix& matrix = product.matrices[expert];
      PairColumns columns(product, pair);

      Tile tile[1] = {};
#pragma unroll 1
      for (int step = split; step < product.steps; step += splits) {
        columns.load(step);
        const ExpertMatrix& next = product.matrices[max(next_expert, 0)];
        const std::byte* next_step = step_at(product, next, first_row, step);
        const int next_bytes = next.step_bytes;
        if (matrix.row_scales != nullptr) prefetch(matrix.row_scales + first_row, sizeof(float) * kSlabRows);
        // The memory works on the next group while this one is decoded.
        prefetch(next_step, next_expert >= 0 ? next_bytes : 0);
        __syncwarp();
        columns.store(staged[warp_id()].pieces);
        __syncwarp();
        with_step<Mma>(matrix, step_at(product, matrix, first_row, step), [&](int slab, auto decode) {
          Mma::multiply(tile, staged[warp_id()], slab, [&](int unit, int piece) {
            if (piece == 0) __syncwarp();  // Or the reads of x would all move ahead, into registers that are not there.
            return decode(unit, piece);
          });
        });
      }

      const int row = first_row + Mma::first_row();
      const Floats<4> row_scales = load_row_scales(matrix, row);
      if (splits > 1) add_splits(tile[0], split, splits);
      if (split == 0) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const int own = __ldg(groups.pairs + group * kSmallGroup + Mma::narrow_row(i));
          write_outputs(product, own, weight_of(product, own), row, tile[0].of[i], row_scales);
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
  const int splits = std::min<int>(kExpertWarps, std::bit_floor<unsigned>(product.steps));
  const int across = product.outputs / kSlabRows * splits / kExpertWarps;
  const int side_by_side = std::clamp(kBlocksPerSm * context.multiprocessors / across, 1, product.groups.most);
  with_primitive(context.primitive, [&]<typename Mma>(Mma) {
    launch(context, small_groups_kernel<Mma>, {dim3(across, side_by_side), kExpertThreads}, product, splits);
  });
}

}  // namespace tandem::kernels::cuda
