// A matrix on the GPU, and the kernels that convert to and from its encodings (encodings.cuh).
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "kernels/cuda/runtime.hpp"
#include "kernels/linear.hpp"

namespace tandem::kernels::cuda {

/// Adjacent rows of one type.
struct Segment {
  BlockType type = BlockType::kF16;
  int first_row = 0;
  int rows = 0;
  int columns = 0;
  std::byte* records = nullptr;
};

class PackedWeights : public Weights {
 public:
  using Weights::Weights;

  std::vector<Segment> segments;
  /// Gate row i is row 2 i and up row i the next, so that one thread ends up with both. Only if all are of one type.
  bool interleaved = false;
  std::optional<Memory> memory;  ///< Empty if the records lie in memory reserved for all weights.
};

std::size_t packed_bytes(BlockType type, int rows, int columns);

/// Fills `segment` from as many rows of the file's blocks, back to back on the device.
void pack(const Context& context, const Segment& segment, const std::byte* blocks);

/// Writes the matrix as FP16 [rows, columns].
void expand(const Context& context, const PackedWeights& weights, Half* out);

Partials embed(const Context& context, const Embed& op);

}  // namespace tandem::kernels::cuda
