#include "worker/vision/layout.hpp"

#include <algorithm>
#include <string>

#include "common/error.hpp"

namespace tandem::worker {
namespace {

constexpr int kShareMultiple = 64;  ///< Rows then start on cache lines, which cuBLAS is fastest with.
/// With the 27B's 16 heads, attention then has 256 blocks on each rank.
constexpr int kRunPatchesPerRank = 2048;

int share_of(int size, int ranks) { return round_up(ceil_div(size, ranks), kShareMultiple); }

}  // namespace

TowerShape::TowerShape(const VisionConfig& config, int rank, int ranks, int max_cells)
    : config(config),
      rank(rank),
      ranks(ranks),
      max_cells(max_cells),
      head_dim(config.width / config.heads),
      heads(config.heads / ranks),
      mlp_size(share_of(config.mlp_size, ranks)),
      merger_size(share_of(kCellPatches * config.width, ranks)),
      run_patches(std::min(kRunPatchesPerRank * ranks, round_up(max_cells * kCellPatches, kernels::kSpanPatches))) {
  if (config.heads % ranks == 0) return;
  throw Error(std::to_string(ranks) + " ranks cannot share the vision tower's " + std::to_string(config.heads) +
              " heads; give a --tp that divides them, or drop --vision");
}

DenseWeights::DenseWeights(int outputs, int columns, Arena& arena)
    : outputs(outputs),
      columns(columns),
      matrix(arena.take<Half>(outputs, columns)),
      bias(arena.take<float>(1, outputs)) {}

LayerNormWeights::LayerNormWeights(int width, Arena& arena)
    : weight(arena.take<float>(1, width)), bias(arena.take<float>(1, width)) {}

BlockWeights::BlockWeights(const TowerShape& shape, Arena& arena)
    : norm(shape.config.width, arena),
      query(shape.heads * shape.head_dim, shape.config.width, arena),
      key_value(2 * query.outputs, shape.config.width, arena),
      output(shape.config.width, query.outputs, arena),
      mlp{{shape.config.width, arena},
          {shape.mlp_size, shape.config.width, arena},
          {shape.config.width, shape.mlp_size, arena}} {}

EndWeights::EndWeights(const TowerShape& shape, Arena& arena)
    : patch(shape.config.width, kPatchValues, arena),
      positions(arena.take<float>(shape.config.positions, shape.config.width)),
      merger{{shape.config.width, arena},
             {shape.merger_size, kCellPatches * shape.config.width, arena},
             {shape.config.output_size, shape.merger_size, arena}} {}

TowerBuffers::TowerBuffers(const TowerShape& shape, Arena& arena) {
  const int width = shape.config.width;
  const int outputs = shape.config.output_size;
  const int patches = shape.max_cells * kCellPatches;
  residual = arena.take<float>(patches, width);
  stage = arena.take<std::byte>(1, std::max({std::size_t{kPatchValues} * patches,
                                             sizeof(Half) * kernels::patch_memory_values(shape.heads, patches),
                                             sizeof(float) * outputs * shape.max_cells}));
  // The merger has one row for a cell's patches.
  const int inner_width = std::max({shape.mlp_size, shape.merger_size / kCellPatches, width, kPatchValues});
  const int sum_width = std::max(width, outputs / kCellPatches);
  normed = arena.take<Half>(shape.run_patches, sum_width);
  inner = arena.take<Half>(shape.run_patches, inner_width);
  product = arena.take<float>(shape.run_patches, std::max({inner_width, sum_width, 2 * shape.heads * shape.head_dim}));
  zeros = arena.take<float>(1, std::max(width, outputs));
}

}  // namespace tandem::worker
