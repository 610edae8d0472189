// The vision tower, which turns a picture into the rows that stand in for its tokens' embeddings.
//
// A picture's residual, keys and values are held whole. Everything else passes through in runs of patches, so memory
// is linear in the patches, and the buffers of a run do not grow with them at all.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "common/picture.hpp"
#include "worker/device/device.hpp"
#include "worker/vision/weights.hpp"

namespace tandem::worker {

/// What a rank's tower may take of a GPU: 1 GiB, less room for the kernels' code and the driver's rounding.
inline constexpr std::size_t kTowerBudget = std::size_t{976} << 20U;

struct TowerBytes {
  std::size_t weights = 0;
  std::size_t buffers = 0;
};

class Tower {
 public:
  /// `collective` was connected with `limits`. It and the backend must outlive the tower, but `file` need not.
  Tower(kernels::Backend& backend, Collective& collective, const CollectiveOptions& limits, const VisionFile& file,
        const TowerShape& shape, std::size_t budget);

  /// Of the backend's memory. Blocks stay in host memory as far as that keeps the sum within `budget`.
  [[nodiscard]] static TowerBytes bytes(const TowerShape& shape, std::size_t budget);

  /// Queues the work, and returns where it leaves one row for each cell, in raster order, until the next call. All
  /// ranks call it together and get the same bits. The picture may be freed on return. Throws Error if it is malformed
  /// or has too many cells.
  const float* encode(const Picture& picture);

  /// Encodes a blank picture, so that the first real one does not wait for kernels to load.
  void warm_up();

  [[nodiscard]] std::uint64_t fingerprint() const { return weights_.fingerprint(); }

 private:
  using Runs = std::vector<kernels::PatchRun>;

  [[nodiscard]] Runs cut_into_runs(const Picture& picture) const;
  void embed(const Picture& picture, const Runs& runs);
  void run_block(const BlockWeights& block, const Runs& runs);
  const float* merge(const Runs& runs);

  [[nodiscard]] float* residual_of(const kernels::PatchRun& run) const;
  kernels::HalfRows normalize(const kernels::PatchRun& run, const LayerNormWeights& norm);
  kernels::BiasedRows multiply(const DenseWeights& weights, kernels::HalfRows x, int rows);
  kernels::BiasedRows run_mlp(const MlpWeights& mlp, kernels::GeluForm form, kernels::HalfRows x, int rows);
  void sum_ranks(const kernels::BiasedRows& update, int rows, float* sums, bool accumulate);

  kernels::Backend& backend_;
  std::unique_ptr<kernels::VisionOps> ops_;
  Collective& collective_;
  std::size_t exchange_values_;  ///< The most that the collective sums at once.
  TowerShape shape_;
  TowerWeights weights_;
  kernels::Memory memory_;
  Arena arena_;
  TowerBuffers buffers_;
};

}  // namespace tandem::worker
