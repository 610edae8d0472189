// Cuts a rank's share out of a model file.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "common/model/model_file.hpp"
#include "worker/model/shard.hpp"

namespace tandem::worker {

class ShardLoader {
 public:
  /// Finds every tensor and adds up the sizes, but reads no matrix. An empty `draft_vocabulary` leaves the MTP layer
  /// out.
  ShardLoader(kernels::Backend& backend, std::shared_ptr<const ModelFile> file, int rank, int ranks, int vocab_size,
              std::vector<int> draft_vocabulary, float yarn_factor);

  [[nodiscard]] const ShardShape& shape() const { return shape_; }
  [[nodiscard]] std::size_t weight_bytes() const { return sizes_.matrices + sizes_.vectors; }
  [[nodiscard]] std::size_t scratch_bytes() const { return sizes_.scratch; }

  [[nodiscard]] Shard load(const std::function<void(double fraction)>& on_progress) const;

 private:
  class Walk;

  struct Sizes {
    std::size_t matrices = 0;
    std::size_t vectors = 0;
    std::size_t scratch = 0;
  };

  kernels::Backend& backend_;
  std::shared_ptr<const ModelFile> file_;
  int vocab_size_;
  std::vector<int> draft_vocabulary_;
  ShardShape shape_;
  Sizes sizes_;
};

}  // namespace tandem::worker
