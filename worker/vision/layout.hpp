// Where a rank's share of the vision tower lies in memory. The ranks split the heads and the inner width of each MLP.
#pragma once

#include <cstddef>

#include "kernels/vision.hpp"
#include "worker/model/arena.hpp"

namespace tandem::worker {

struct TowerShape {
  /// Throws Error if the ranks cannot share the heads.
  TowerShape(const VisionConfig& config, int rank, int ranks, int max_cells);

  VisionConfig config;
  int rank;
  int ranks;
  int max_cells;
  int head_dim;
  int heads;  ///< This rank's, as are the two sizes below. Those are padded, with weights of zero.
  int mlp_size;
  int merger_size;
  int run_patches;  ///< The most that pass through a block together.
};

/// The bytes of one of the parts below.
template <typename Part>
std::size_t bytes_of(const TowerShape& shape) {
  Arena arena(nullptr);
  [[maybe_unused]] const Part part(shape, arena);
  return arena.bytes();
}

struct DenseWeights {
  DenseWeights(int outputs, int columns, Arena& arena);

  int outputs;
  int columns;
  Half* matrix;
  float* bias;
};

struct LayerNormWeights {
  LayerNormWeights(int width, Arena& arena);

  float* weight;
  float* bias;
};

struct MlpWeights {
  LayerNormWeights norm;
  DenseWeights up;
  DenseWeights down;
};

struct BlockWeights {
  BlockWeights(const TowerShape& shape, Arena& arena);

  LayerNormWeights norm;
  DenseWeights query;
  DenseWeights key_value;
  DenseWeights output;
  MlpWeights mlp;
};

/// What comes before and after the blocks.
struct EndWeights {
  EndWeights(const TowerShape& shape, Arena& arena);

  DenseWeights patch;
  float* positions;
  MlpWeights merger;
};

struct TowerBuffers {
  TowerBuffers(const TowerShape& shape, Arena& arena);

  // For a whole picture.
  float* residual;
  std::byte* stage;  ///< First the pixels, then each block's keys and values, and last the embeddings.

  // For a run.
  Half* normed;
  Half* inner;
  float* product;
  float* zeros;  ///< One row of any width.
};

}  // namespace tandem::worker
