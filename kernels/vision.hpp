// The ops of the vision tower. A picture's patches go by cells in raster order, and in raster order inside a cell.
// FP32 rows have no gaps between them, and all widths are multiples of 8.
#pragma once

#include <cstddef>
#include <cstdint>

#include "common/limits.hpp"
#include "common/model/vision_file.hpp"
#include "kernels/views.hpp"

namespace tandem::kernels {

inline constexpr int kSpanPatches = 64;  ///< Keys and values are stored, and read, this many at a time.
inline constexpr int kSpanValues = 2 * kSpanPatches * kMaxVisionHeadDim;

/// Consecutive patches of a picture: row t of an op's input and output belongs to patch `first + t`.
struct PatchRun {
  int grid_rows = 0;  ///< The whole picture's size in patches.
  int grid_columns = 0;
  int first = 0;  ///< A multiple of kSpanPatches, as is `count` unless the run is the last.
  int count = 0;

  [[nodiscard]] TANDEM_HOST_DEVICE int patches() const { return grid_rows * grid_columns; }
};

/// out[t] = the patch's kPatchValues pixels, as x / 127.5 - 1. A single frame stands for both.
struct CutPatches {
  const std::uint8_t* rgb = nullptr;  ///< [frame][y][x][channel].
  int frames = 1;
  PatchRun run;
  HalfRows out;
};

/// out = x matrix^T, with FP32 sums.
struct DenseProduct {
  const Half* matrix = nullptr;  ///< [outputs, columns].
  int outputs = 0;
  int columns = 0;
  HalfRows x;
  int rows = 0;
  float* out = nullptr;
};

/// x[t] += a square table, stretched corner to corner over the picture and sampled bilinearly at the patch.
struct AddPositions {
  const float* table = nullptr;  ///< [side][side][width].
  int side = 0;
  int width = 0;
  PatchRun run;
  float* x = nullptr;
};

/// x[t] += bias.
struct AddBias {
  float* x = nullptr;
  const float* bias = nullptr;
  int width = 0;
  int rows = 0;
};

/// out = (x - mean(x)) / sqrt(variance(x) + epsilon) * weight + bias.
struct LayerNorm {
  const float* x = nullptr;
  const float* weight = nullptr;
  const float* bias = nullptr;
  int width = 0;
  float epsilon = 0;
  int rows = 0;
  HalfRows out;
};

/// A product with the bias that is still to be added to each of its rows.
struct BiasedRows {
  const float* data = nullptr;
  const float* bias = nullptr;
  int width = 0;

  [[nodiscard]] TANDEM_HOST_DEVICE float at(int row, int column) const {
    return data[std::ptrdiff_t{row} * width + column] + bias[column];
  }
};

enum class GeluForm : std::uint8_t { kTanh, kErf };

/// out = GELU(x).
struct Gelu {
  BiasedRows x;
  GeluForm form = GeluForm::kTanh;
  int rows = 0;
  HalfRows out;
};

/// The keys and values of one picture: for each head, kSpanValues for each span, in an order of the backend's own.
struct PatchMemory {
  Half* data = nullptr;
  int heads = 0;
  int head_dim = 0;  ///< Up to kMaxVisionHeadDim, to which it is padded with zeros.
};

constexpr std::size_t patch_memory_values(int heads, int patches) {
  return std::size_t{kSpanValues} * heads * ceil_div(patches, kSpanPatches);
}

/// Stores a run's keys, turned by RoPE, and its values. A row of `x` has the keys of all heads, then their values.
/// RoPE pairs dimension i with i + head_dim / 2. Half of the pairs turn with the patch's row, half with its column.
struct StorePatches {
  BiasedRows x;
  PatchRun run;
  PatchMemory memory;
};

/// out = softmax(RoPE(queries) keys^T / sqrt(head_dim)) values, over all of the picture's patches.
struct AttendPatches {
  BiasedRows queries;
  PatchRun run;
  PatchMemory memory;
  HalfRows out;
};

/// Queued among the other ops of the backend that made it, which must outlive it.
class VisionOps {
 public:
  virtual ~VisionOps() = default;

  virtual void cut_patches(const CutPatches& op) = 0;
  virtual void multiply(const DenseProduct& op) = 0;
  virtual void add_positions(const AddPositions& op) = 0;
  virtual void add_bias(const AddBias& op) = 0;
  virtual void layer_norm(const LayerNorm& op) = 0;
  virtual void gelu(const Gelu& op) = 0;
  virtual void store_patches(const StorePatches& op) = 0;
  virtual void attend(const AttendPatches& op) = 0;
};

}  // namespace tandem::kernels
