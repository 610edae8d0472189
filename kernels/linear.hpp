// Products with weight matrices: y[t, n] = sum over k of x[t, k] * W[n, k], with FP16 x and FP32 sums. The GPU
// rounds each decoded weight to FP16 too.
// Up to kMaxRoundRows rows, a row's result has the same bits whatever the other rows are, and however many.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/limits.hpp"
#include "common/quant/blocks.hpp"
#include "common/quant/input_map.hpp"
#include "kernels/views.hpp"

namespace tandem::kernels {

inline constexpr int kColumnMultiple = 256;  ///< Of K, and of both ends of a ColumnRun of 256-value blocks.
inline constexpr int kMaxPlanes = 16;

enum class WeightRole : std::uint8_t {
  kProjection,
  kGated,  ///< For GatedLinear: all gate rows, a multiple of 4, then as many up rows.
  kTable,  ///< For Embed, and for Linear with at most kMaxRoundRows rows, which then gives a single plane.
  /// For ExpertLinear alone: matrices of one shape, each of one type and input. The GPU never expands them to FP16.
  kExperts,
};

struct SourceRow {
  BlockType type = BlockType::kF32;
  const std::byte* data = nullptr;  ///< The stored row's first block.
  float scale = 1;                  ///< Multiplies all its weights.
  int input = -1;                   ///< Its index in WeightSource::inputs, or -1 if it multiplies x itself.
};

struct ColumnRun {
  int first = 0;
  int count = 0;
};

/// A rank's part of one or more stored matrices, stacked. Rows of one type and input should be adjacent.
struct WeightSource {
  WeightRole role = WeightRole::kProjection;
  std::vector<SourceRow> rows;
  std::vector<ColumnRun> runs;        ///< The stored columns that make up K, each a whole number of blocks.
  std::shared_ptr<const void> owner;  ///< Of the rows' memory, which the CPU backend goes on using.
  /// Each maps x, which may be of another width, to the K columns. The GPU rounds the result to FP16. Embed restores
  /// a table's rows, which must not have their columns reordered.
  std::vector<InputMap> inputs{};
  /// Asks the GPU to keep each type that has_compact_form() (gpu_bytes.hpp) near its size in the file. Otherwise those
  /// are expanded to codes that take less work to decode. Every op gives the same bits either way.
  bool compact = false;
  int experts = 0;  ///< The matrices that are stacked, if the role is kExperts.

  [[nodiscard]] int columns() const {
    int total = 0;
    for (const ColumnRun& run : runs) total += run.count;
    return total;
  }
};

/// A matrix [rows, columns] in the form that the backend that loaded it prefers.
class Weights {
 public:
  explicit Weights(const WeightSource& source)
      : rows(static_cast<int>(source.rows.size())), columns(source.columns()), role(source.role) {}
  virtual ~Weights() = default;

  const int rows;
  const int columns;
  const WeightRole role;
};

/// The stride of a product's output, for a matrix of `outputs` rows.
constexpr int product_stride(int outputs) { return round_up(outputs, 8); }

/// The floats of scratch that hold a product of up to `rows` rows.
constexpr std::size_t product_floats(int outputs, int rows) {
  const int planes_rows = kMaxPlanes * (rows < kMaxRoundRows ? rows : kMaxRoundRows);
  return std::size_t{1} * product_stride(outputs) * (rows > planes_rows ? rows : planes_rows);
}

/// Returns y, which lies in `scratch`.
struct Linear {
  const Weights* weights = nullptr;
  HalfRows x;
  int rows = 0;
  float* scratch = nullptr;       ///< product_floats(); for a table, `rows` strides are enough.
  const Weights* next = nullptr;  ///< A hint: the weights of the product that comes next.
  /// Hints for rows that come in parts, which pass through two matrices in turn. The GPU expands a matrix for many
  /// rows, and need not do so again if the other one has a place of its own.
  std::span<std::byte> spare{};  ///< Memory that only products with this matrix use, until its last part.
  bool repeats = false;          ///< This is not the first part, and no graph has run since that.
};

/// out = silu(x gate^T) * (x up^T).
struct GatedLinear {
  Linear product;
  HalfRows out;
};

/// Returns row `tokens[t] - first_token` of a table for each t, or zeros if another rank holds that row.
struct Embed {
  const Weights* table = nullptr;
  int first_token = 0;
  const int* tokens = nullptr;
  int rows = 0;
  float* scratch = nullptr;  ///< [rows, columns].
};

}  // namespace tandem::kernels
