// How a reader hands over a matrix.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "common/quant/blocks.hpp"
#include "common/quant/input_map.hpp"

namespace tandem {

/// Writes the blocks of `count` columns of a stored row, from column `first` on; both are multiples of the block's
/// values. `out` has no alignment. It is called from several threads at once, and must not throw.
using RowWriter = std::function<void(int row, int first, int count, std::byte* out)>;

/// A matrix [rows, columns] of a memory-mapped file, valid while its ModelFile lives. Making one reads no weights.
struct StoredMatrix {
  BlockType type = BlockType::kF32;
  int rows = 0;
  int columns = 0;
  const std::byte* data = nullptr;  ///< Rows of blocks, back to back. Null if there is a `writer`.
  /// Logical row r is stored row `row_order[r]`. Empty when they are the same.
  std::vector<int> row_order{};
  /// Stored columns [128 i, 128 i + 128) belong to GDN value head `column_heads[i]`. Empty when that is head i.
  /// Reordering them would cut quantization blocks apart, so the input is ordered to match instead, which is free.
  std::vector<int> column_heads{};

  std::vector<float> row_scales{};  ///< A factor for each logical row. Empty if all are 1.
  InputMap input{};                 ///< Its `columns` are a permutation, and exclude `column_heads`.

  // For a file whose bytes are not rows of blocks:
  RowWriter writer{};
  std::vector<std::span<const std::byte>> sources{};  ///< The bytes of the file that `writer` reads.
  std::string source_type{};                          ///< What the file calls its type, such as "q5_g64".

  [[nodiscard]] int stored_row(int logical) const { return row_order.empty() ? logical : row_order[logical]; }
  [[nodiscard]] float row_scale(int logical) const { return row_scales.empty() ? 1 : row_scales[logical]; }
  /// Only if there is `data`.
  [[nodiscard]] const std::byte* row(int logical) const {
    return data + stored_bytes(type, columns) * stored_row(logical);
  }

  [[nodiscard]] std::string type_name() const;
  [[nodiscard]] std::size_t file_bytes() const;

  /// As a RowWriter, but of a logical row, and for any matrix.
  void copy_blocks(int logical, int first, int count, std::byte* out) const;
  /// The `columns` values of a row, times its scale. They are in the stored order, and multiply the mapped input.
  void decode_row(int logical, std::span<float> values) const;
};

}  // namespace tandem
