// Brings matrices from a mapped file to the GPU, and repacks them there.
#pragma once

#include <array>
#include <cstddef>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kernels/cuda/host_memory.hpp"
#include "kernels/cuda/packed_weights.hpp"

namespace tandem::kernels::cuda {

class WeightLoader {
 public:
  explicit WeightLoader(const Context& context);

  [[nodiscard]] static std::size_t weight_bytes(const WeightSource& source);
  [[nodiscard]] static std::size_t scratch_bytes(const WeightSource& source);

  void reserve(std::size_t bytes);
  void limit_scratch(std::size_t bytes) { most_scratch_bytes_ = bytes; }
  [[nodiscard]] std::unique_ptr<Weights> load(const WeightSource& source);

  /// For the products with any loaded matrix. While loading, it holds rows on their way to be packed.
  [[nodiscard]] Half* scratch() const { return reinterpret_cast<Half*>(scratch_.get()); }

 private:
  /// One is filled by the CPU while the other is copied to the GPU.
  struct Staging {
    Memory memory = host_memory(kStagingBytes);
    Event copied;
  };

  /// An Alphabet::grid, which all matrices of a type share.
  struct SharedGrid {
    std::vector<std::uint32_t> words;
    std::shared_ptr<const Memory> memory;
  };

  static constexpr std::size_t kStagingBytes = std::size_t{32} << 20U;

  std::byte* place(PackedWeights& weights, std::size_t bytes);
  void share_grid(PackedWeights& weights, Segment& segment);
  void fill(const Segment& segment, std::span<const SourceRow> rows, std::span<const ColumnRun> runs);

  const Context& context_;
  std::array<Staging, 2> staging_;
  std::size_t batches_ = 0;
  std::size_t scratch_bytes_ = kStagingBytes;
  std::size_t most_scratch_bytes_ = std::numeric_limits<std::size_t>::max();
  Memory scratch_ = device_memory(kStagingBytes);
  std::optional<Memory> reserved_;
  std::span<std::byte> unused_;  ///< Of `reserved_`.
  std::map<BlockType, SharedGrid> grids_;
};

}  // namespace tandem::kernels::cuda
