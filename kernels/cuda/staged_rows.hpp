// Rows on their way from the host to the kernels that pack them.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/cuda/packed_weights.hpp"

namespace tandem::kernels::cuda {

std::size_t staged_row_bytes(const Segment& segment);

/// Writes the `runs` of some of a segment's rows to `out`, and each row's Segment::row_scales to `scales`. They become
/// FactoredBlocks if the segment is compact and its type has a Factoring, or else CodedSlabs if the type has a Coding.
/// Other types keep their blocks.
void stage_rows(const Segment& segment, std::span<const SourceRow> rows, std::span<const ColumnRun> runs,
                std::byte* out, float* scales);

}  // namespace tandem::kernels::cuda
