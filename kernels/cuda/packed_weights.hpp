// A matrix on the GPU, and the kernels that convert to and from its encodings (encodings.cuh).
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kernels/cuda/runtime.hpp"
#include "kernels/linear.hpp"

namespace tandem::kernels::cuda {

/// What an encoding must know of its type's Coding at run time.
struct Alphabet {
  float zero = 0;
  std::uint32_t magnitudes[4] = {};  ///< Of the table's entries, a byte each.
  bool extended = false;             ///< There are short groups or offsets.

  // For the compact encodings (grid_encodings.cuh):
  bool signs = false;
  int high_bits = 0;             ///< Of an index, beyond its low byte: 0, 1, 2 or 4.
  std::uint32_t levels[2] = {};  ///< Eight of the table's entries, plus 128, a byte each.
  const std::uint32_t* grid = nullptr;
  int grid_entries = 0;
};

/// An InputMap on the device. Null pointers stand for its empty vectors.
struct DeviceInputMap {
  int* columns = nullptr;
  float* factors = nullptr;
  int hadamard_size = 1;
};

/// Adjacent rows of one type and input.
struct Segment {
  BlockType type = BlockType::kF16;
  int first_row = 0;
  int rows = 0;
  int columns = 0;
  int input = -1;  ///< As in SourceRow.
  Alphabet alphabet{};
  int record_bytes = 0;
  int row_records = 0;
  std::byte* records = nullptr;
  float* row_scales = nullptr;  ///< If not null, what each row's decoded weights must still be multiplied by.
  bool compact = false;         ///< Its encoding is its type's compact one.

  /// Of the records of the first `count` rows.
  [[nodiscard]] std::size_t packed_bytes(int count) const;
};

/// 128 columns of a row of any type that has a Coding, on their way to be packed.
struct CodedSlab {
  std::uint8_t codes[128];
  Half scales[8];
  Half offsets[8];
};

class PackedWeights : public Weights {
 public:
  using Weights::Weights;

  std::vector<Segment> segments;
  std::vector<DeviceInputMap> inputs;
  /// Gate row i is row 2 i and up row i the next, so that one thread ends up with both. Only with a single segment.
  bool interleaved = false;
  std::optional<Memory> memory;                      ///< Empty if the records lie in memory reserved for all weights.
  std::vector<std::shared_ptr<const Memory>> grids;  ///< Of its segments' alphabets.
};

/// A segment of no rows yet, and with no memory.
Segment make_segment(const SourceRow& first, int first_row, int columns);

/// Fills the records of `segment` from its rows on the device, as stage_rows() writes them.
void pack(const Context& context, const Segment& segment, const std::byte* rows, std::size_t row_bytes);

/// Writes the stored matrix as FP16 [rows, columns].
void expand(const Context& context, const PackedWeights& weights, Half* out);

Partials embed(const Context& context, const Embed& op);

/// InputMap::apply() for `rows` rows, into `out`, whose stride is the stored matrix's width.
void map_input(const Context& context, const DeviceInputMap& map, HalfRows x, int rows, HalfRows out);
/// InputMap::restore() for [rows, columns] values.
void restore_rows(const Context& context, const DeviceInputMap& map, float* values, int rows, int columns);

}  // namespace tandem::kernels::cuda
