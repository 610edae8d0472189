#include "common/model/tensor_table.hpp"

#include <limits>

#include "common/error.hpp"

namespace tandem {
namespace {

std::string shape_text(int rows, int columns) { return std::to_string(rows) + " x " + std::to_string(columns); }

}  // namespace

std::size_t TensorTable::add(const std::string& name, BlockType type, const std::vector<std::uint64_t>& shape,
                             const MappedFile& file, std::uint64_t offset) {
  constexpr std::uint64_t kLimit = std::numeric_limits<int>::max();
  std::uint64_t rows = 1;
  std::uint64_t columns = 1;
  for (const std::uint64_t size : shape) {
    rows *= columns;
    columns = size;
    if (rows > kLimit || columns > kLimit) throw_damaged(file.path(), "tensor " + name + " has an impossible shape");
  }
  if (columns % block_info(type).values != 0) {
    throw_damaged(file.path(), "the rows of tensor " + name + " are not whole blocks");
  }
  const std::size_t bytes = rows * stored_bytes(type, columns);

  StoredMatrix matrix;
  matrix.type = type;
  matrix.rows = static_cast<int>(rows);
  matrix.columns = static_cast<int>(columns);
  matrix.data = file.slice(offset, bytes).data();
  tensors_.insert_or_assign(name, Tensor{matrix, file});
  return bytes;
}

StoredMatrix TensorTable::matrix(const std::string& name, int rows, int columns) const {
  const auto& [matrix, file] = find(name);
  if (matrix.rows != rows || matrix.columns != columns) {
    throw Error(file.path().string() + " does not fit the model's geometry: tensor " + name + " is " +
                shape_text(matrix.rows, matrix.columns) + ", not " + shape_text(rows, columns) + ".");
  }
  return matrix;
}

std::vector<float> TensorTable::values(const std::string& name, int count) const {
  const auto& [matrix, file] = find(name);
  const std::int64_t stored = std::int64_t{matrix.rows} * matrix.columns;
  if (stored != count) {
    throw Error(file.path().string() + " does not fit the model's geometry: tensor " + name + " has " +
                std::to_string(stored) + " values, not " + std::to_string(count) + ".");
  }
  std::vector<float> values(count);
  decode_blocks(matrix.type, matrix.data, values);
  return values;
}

const TensorTable::Tensor& TensorTable::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) throw_damaged(model_, "it has no tensor " + name);
  return found->second;
}

}  // namespace tandem
