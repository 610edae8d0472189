#include "common/model/rows.hpp"

#include <algorithm>
#include <cstring>
#include <memory>

#include "common/model/config.hpp"

namespace tandem {
namespace {

StoredMatrix as_f32(StoredMatrix matrix) {
  StoredMatrix decoded{.type = BlockType::kF32, .rows = matrix.rows, .columns = matrix.columns};
  decoded.sources = sources_of(matrix);
  decoded.source_type = matrix.type_name();
  decoded.writer = [matrix = std::move(matrix)](int row, int first, int count, std::byte* out) {
    std::vector<float> values(matrix.columns);
    matrix.decode_row(row, values);
    std::memcpy(out, &values[first], sizeof(float) * count);
  };
  return decoded;
}

/// Whether the parts lie in the file as one matrix would.
bool are_adjacent(const std::vector<StoredMatrix>& parts) {
  const std::byte* next = parts.front().data;
  for (const StoredMatrix& part : parts) {
    if (part.writer || part.data != next || !part.row_order.empty()) return false;
    next += part.file_bytes();
  }
  return true;
}

}  // namespace

StoredMatrix stack_rows(std::vector<StoredMatrix> parts) {
  if (parts.size() == 1) return std::move(parts.front());
  if (std::ranges::count(parts, parts.front().type, &StoredMatrix::type) < std::ssize(parts)) {
    for (StoredMatrix& part : parts) part = as_f32(std::move(part));
  }
  StoredMatrix stack{.type = parts.front().type, .columns = parts.front().columns};
  std::vector<int> starts;
  for (const StoredMatrix& part : parts) {
    starts.push_back(stack.rows);
    if (!part.row_scales.empty()) stack.row_scales.resize(stack.rows, 1);
    stack.row_scales.insert(stack.row_scales.end(), part.row_scales.begin(), part.row_scales.end());
    stack.rows += part.rows;
    if (stack.source_type.find(part.type_name()) != std::string::npos) continue;
    stack.source_type += (stack.source_type.empty() ? "" : " + ") + part.type_name();
  }
  if (!stack.row_scales.empty()) stack.row_scales.resize(stack.rows, 1);
  if (are_adjacent(parts)) {
    stack.data = parts.front().data;
    return stack;
  }
  for (const StoredMatrix& part : parts) std::ranges::copy(sources_of(part), std::back_inserter(stack.sources));
  const auto shared = std::make_shared<const std::vector<StoredMatrix>>(std::move(parts));
  stack.writer = [shared, starts](int row, int first, int count, std::byte* out) {
    const auto part = std::ranges::upper_bound(starts, row) - starts.begin() - 1;
    (*shared)[part].copy_blocks(row - starts[part], first, count, out);
  };
  return stack;
}

StoredMatrix select_rows(StoredMatrix matrix, const std::vector<int>& order) {
  StoredMatrix selection = matrix;
  selection.rows = static_cast<int>(order.size());
  selection.row_order.resize(order.size());
  selection.row_scales.resize(matrix.row_scales.empty() ? 0 : order.size());
  for (std::size_t row = 0; row < order.size(); ++row) {
    selection.row_order[row] = matrix.stored_row(order[row]);
    if (!matrix.row_scales.empty()) selection.row_scales[row] = matrix.row_scales[order[row]];
  }
  if (matrix.writer || selection.rows == matrix.rows) return selection;
  // `data` would stand for as many stored rows as there are logical ones.
  selection.data = nullptr;
  selection.sources = sources_of(matrix);
  matrix.row_order.clear();
  selection.writer = std::bind_front(&StoredMatrix::copy_blocks, std::move(matrix));
  return selection;
}

std::vector<float> decode_matrix(const StoredMatrix& matrix) {
  std::vector<float> values(std::size_t{1} * matrix.rows * matrix.columns);
  InputMap input = matrix.input;
  for (const int head : matrix.column_heads) {
    for (int i = 0; i < kGdnHeadDim; ++i) input.columns.push_back(head * kGdnHeadDim + i);
  }
  for (int row = 0; row < matrix.rows; ++row) {
    const auto decoded = std::span(values).subspan(std::size_t{1} * row * matrix.columns, matrix.columns);
    matrix.decode_row(row, decoded);
    input.restore(decoded);
  }
  return values;
}

std::vector<std::span<const std::byte>> sources_of(const StoredMatrix& matrix) {
  if (matrix.writer) return matrix.sources;
  return {std::span(matrix.data, matrix.file_bytes())};
}

}  // namespace tandem
