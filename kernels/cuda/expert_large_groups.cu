// Products with experts that have many rows each, as in a prefill. A block takes one group and 256 rows of its expert,
// and its warps share the group's columns of x. A warp decodes a whole step into registers before it multiplies, so all
// encodings share one copy of the product's code, and that skips the tiles that the group does not fill.
#include "kernels/cuda/expert_product.cuh"

namespace tandem::kernels::cuda {
namespace {

constexpr int kBlockOutputs = kExpertWarps * kSlabRows;
/// Tiles are skipped in *stacks* of this many. With fewer, each tensor-core instruction would wait for the last.
constexpr int kStackTiles = 2;
constexpr int kStackRows = kStackTiles * kTileRows;
constexpr int kStacks = kLargeGroup / kStackRows;
static_assert(kLargeGroup == kExpertWarps * kTileRows, "each warp brings in one tile of x");

/// Blocks: x selects the expert's rows, and y the group.
template <typename Mma>
__global__ void __launch_bounds__(kExpertThreads, 1)
    large_groups_kernel(const __grid_constant__ ExpertProduct product) {
  if constexpr (kCompiles<Mma>) {
    __shared__ NarrowRows<kStackRows, kColumnMultiple> staged[kStacks];
    __shared__ int pairs[kLargeGroup];
    __shared__ float weights[kLargeGroup];
    const int place = warp_id() * kTileRows + PairColumns::tile_row();
    const int expert = __ldg(product.groups.experts + blockIdx.y);
    const int pair = __ldg(product.groups.pairs + blockIdx.y * kLargeGroup + place);
    if (expert < 0) return;
    const ExpertMatrix& matrix = product.matrices[expert];
    const int first_row = blockIdx.x * kBlockOutputs + warp_id() * kSlabRows;
    PairColumns columns(product, pair);
    columns.load(0);
    prefetch(step_at(product, matrix, first_row, 0), matrix.step_bytes);
    const bool leads = lane_id() % PairColumns::kRowLanes == 0;
    if (leads) pairs[place] = pair, weights[place] = weight_of(product, pair);
    const int count = __syncthreads_count(leads && pair >= 0);

    Tile tiles[kStacks][kStackTiles] = {};
#pragma unroll 1
    for (int step = 0; step < product.steps; ++step) {
      const bool has_next = step + 1 < product.steps;
      if (has_next) prefetch(step_at(product, matrix, first_row, step + 1), matrix.step_bytes);
      __syncthreads();
      columns.store(staged[warp_id() / kStackTiles].pieces + warp_id() % kStackTiles * kTileRows);
      uint4 decoded[kStepSlabs][kLaneUnits][kUnitPieces];
      with_step<Mma>(matrix, step_at(product, matrix, first_row, step), [&](int slab, auto decode) {
#pragma unroll
        for (int i = 0; i < kLaneUnits * kUnitPieces; ++i) {
          decoded[slab][i / kUnitPieces][i % kUnitPieces] = decode(i / kUnitPieces, i % kUnitPieces);
        }
      });
      __syncthreads();

      const auto multiply = [&](int slab) {
#pragma unroll
        for (int stack = 0; stack < kStacks; ++stack) {
          if (stack * kStackRows >= count) continue;
          Mma::multiply(tiles[stack], staged[stack], slab,
                        [&](int unit, int piece) { return decoded[slab][unit][piece]; });
        }
      };
      multiply(0);
      columns.load(has_next ? step + 1 : step);  // Into the registers that the first slab has left.
      multiply(1);
    }

    const int row = first_row + Mma::first_row();
    const Floats<4> row_scales = load_row_scales(matrix, row);
#pragma unroll
    for (int tile = 0; tile < kStacks * kStackTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int own = tile * kTileRows + Mma::narrow_row(i);
        write_outputs(product, pairs[own], weights[own], row, tiles[tile / kStackTiles][tile % kStackTiles].of[i],
                      row_scales);
      }
    }
  }
}

}  // namespace

void launch_large_groups(const Context& context, const ExpertProduct& product) {
  with_primitive(context.primitive, [&]<typename Mma>(Mma) {
    launch(context, large_groups_kernel<Mma>,
           {dim3(product.outputs / kBlockOutputs, product.groups.most), kExpertThreads}, product);
  });
}

}  // namespace tandem::kernels::cuda
