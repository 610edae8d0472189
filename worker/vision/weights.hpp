#pragma once

#include <cstdint>
#include <vector>

#include "kernels/backend.hpp"
#include "worker/vision/layout.hpp"

namespace tandem::worker {

/// A rank's share of the tower, in FP16. Blocks that would exceed a budget wait in host memory, and take turns in the
/// room of one block.
class TowerWeights {
 public:
  TowerWeights(kernels::Backend& backend, const VisionFile& file, const TowerShape& shape, std::size_t budget);

  /// What they take of the backend's memory: at most `budget`, if that holds the ends and one block.
  [[nodiscard]] static std::size_t bytes(const TowerShape& shape, std::size_t budget);

  [[nodiscard]] EndWeights ends() const;
  /// May queue a copy over the block that was fetched before.
  [[nodiscard]] BlockWeights fetch_block(int index);
  /// Of the whole tower's values, and so the same on every rank.
  [[nodiscard]] std::uint64_t fingerprint() const { return fingerprint_; }

 private:
  [[nodiscard]] std::byte* room_of(int block) const;

  kernels::Backend& backend_;
  TowerShape shape_;
  std::size_t block_bytes_;
  int resident_blocks_;
  kernels::Memory memory_;
  std::vector<kernels::Memory> waiting_blocks_;
  std::uint64_t fingerprint_ = 0;
};

}  // namespace tandem::worker
