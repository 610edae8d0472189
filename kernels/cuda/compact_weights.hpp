// Segments in a compact encoding (compact_choice.cuh).
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/cuda/packed_weights.hpp"

namespace tandem::kernels::cuda {

/// make_segment() for a type that has_compact_form(). Its Alphabet::grid is still null.
Segment make_compact_segment(const SourceRow& first, int first_row, int columns);

/// The words of Alphabet::grid, as the type's encoding reads them. There are none unless it is an IQ type.
std::vector<std::uint32_t> grid_words(BlockType type);

// The launches behind pack(), expand(), embed() and launch_product(), kept apart so that they compile apart.

struct Product;

void pack_compact(const Context& context, const Segment& segment, const std::byte* rows, std::size_t row_bytes);
void expand_compact(const Context& context, const Segment& segment, Half* matrix, const Embed& op);
void launch_compact_product(const Context& context, const Product& product);

}  // namespace tandem::kernels::cuda
