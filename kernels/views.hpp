// The views that ops take. Their pointers are to the backend's memory.
#pragma once

#include <cstddef>

#include "common/half.hpp"

#ifdef __CUDACC__
#define TANDEM_HOST_DEVICE __host__ __device__
#else
#define TANDEM_HOST_DEVICE
#endif

namespace tandem::kernels {

/// FP16 rows. The data and the stride are multiples of 16 bytes. Whatever writes them saturates at +-65504, counts
/// that in Backend::saturations(), and leaves a NaN a NaN.
struct HalfRows {
  Half* data = nullptr;
  int stride = 0;

  [[nodiscard]] TANDEM_HOST_DEVICE Half* row(int index) const { return data + std::ptrdiff_t{index} * stride; }
  [[nodiscard]] HalfRows from_row(int first) const { return {row(first), stride}; }
  [[nodiscard]] HalfRows from_column(int first) const { return {data + first, stride}; }
};

/// FP32 rows that are still a sum of planes, one for each slice of K that a product was cut into. The op that reads
/// them adds the planes in order, which spares the product a reduction of its own. Rows are 32-byte aligned.
struct Partials {
  const float* data = nullptr;
  int stride = 0;
  int planes = 1;
  int plane_stride = 0;

  [[nodiscard]] TANDEM_HOST_DEVICE const float* row(int index) const { return data + std::ptrdiff_t{index} * stride; }

  [[nodiscard]] TANDEM_HOST_DEVICE float at(int row_index, int column) const {
    const float* value = row(row_index) + column;
    float sum = *value;
    for (int plane = 1; plane < planes; ++plane) sum += value[std::ptrdiff_t{plane} * plane_stride];
    return sum;
  }
};

/// One sequence's part in a pass through the model.
struct SequenceRows {
  int slot = 0;
  int position = 0;     ///< Of its first row.
  int rows = 0;         ///< At most the batch's width, and possibly 0. The rest are padding and write nothing.
  int replay = 0;       ///< Rows of its last round to commit into the recurrent state first.
  int rope_offset = 0;  ///< A row's rotary position is its index in the slot's pages plus this.
};

/// Row i of sequence s is row `s * width + i` of every activation. Lengths live in the backend's memory, so that one
/// CUDA graph serves all batches of a shape.
struct Batch {
  const SequenceRows* sequences = nullptr;
  int count = 0;
  int width = 0;
  bool prefill = false;  ///< One sequence with no padding and no replay, whose rows are committed as they are read.
  /// If not null, [row][3]: each row's time, row and column, in place of the rotary position that its sequence gives.
  const int* rope_positions = nullptr;

  [[nodiscard]] TANDEM_HOST_DEVICE int rows() const { return count * width; }
};

}  // namespace tandem::kernels
