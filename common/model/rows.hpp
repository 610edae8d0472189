// Makes matrices out of the rows of others.
#pragma once

#include <vector>

#include "common/quant/stored_matrix.hpp"

namespace tandem {

/// The parts' rows, one part after the other. The parts are equally wide, and their inputs are not looked at. If their
/// types differ, they are decoded to F32.
StoredMatrix stack_rows(std::vector<StoredMatrix> parts);

/// Row r of the result is row `order[r]` of `matrix`.
StoredMatrix select_rows(StoredMatrix matrix, const std::vector<int>& order);

/// All the weights, row by row, as they multiply the model's own input.
std::vector<float> decode_matrix(const StoredMatrix& matrix);

/// The bytes of the file that the matrix is made from.
std::vector<std::span<const std::byte>> sources_of(const StoredMatrix& matrix);

}  // namespace tandem
