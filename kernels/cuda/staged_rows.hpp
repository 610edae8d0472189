// Rows on their way from the host to the kernels that pack them.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/linear.hpp"

namespace tandem::kernels::cuda {

std::size_t staged_row_bytes(BlockType type, int columns);

/// Writes the `runs` of rows of one type to `out` as pack() takes them, and each row's Segment::row_scales to `scales`.
void stage_rows(std::span<const SourceRow> rows, std::span<const ColumnRun> runs, std::byte* out, float* scales);

}  // namespace tandem::kernels::cuda
