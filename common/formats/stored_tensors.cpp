#include "common/formats/stored_tensors.hpp"

#include "common/formats/checks.hpp"

namespace tandem {

std::size_t StoredTensors::add(const std::string& name, BlockType type, const std::vector<std::uint64_t>& shape,
                               const MappedFile& file, std::uint64_t offset) {
  const auto [rows, columns] = rows_and_columns(file.path(), name, shape);
  if (columns % block_info(type).values != 0) {
    throw_damaged(file.path(), "the rows of tensor " + name + " are not whole blocks");
  }
  const std::size_t bytes = rows * stored_bytes(type, columns);

  StoredMatrix matrix;
  matrix.type = type;
  matrix.rows = rows;
  matrix.columns = columns;
  matrix.data = file.slice(offset, bytes).data();
  tensors_.insert_or_assign(name, Tensor{matrix, file});
  return bytes;
}

StoredMatrix StoredTensors::matrix(const std::string& name, int rows, int columns) const {
  const auto& [matrix, file] = find(name);
  check_shape(file.path(), name, {matrix.rows, matrix.columns}, {rows, columns});
  return matrix;
}

std::vector<float> StoredTensors::values(const std::string& name, int count) const {
  const auto& [matrix, file] = find(name);
  check_count(file.path(), name, std::uint64_t{1} * matrix.rows * matrix.columns, count);
  std::vector<float> values(count);
  decode_blocks(matrix.type, matrix.data, values);
  return values;
}

const StoredTensors::Tensor& StoredTensors::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) throw_damaged(model_, "it has no tensor " + name);
  return found->second;
}

}  // namespace tandem
