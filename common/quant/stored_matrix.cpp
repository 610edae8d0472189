#include "common/quant/stored_matrix.hpp"

#include <cstring>

namespace tandem {

std::string StoredMatrix::type_name() const {
  return source_type.empty() ? std::string(block_info(type).name) : source_type;
}

std::size_t StoredMatrix::file_bytes() const {
  if (!writer) return stored_bytes(type, columns) * rows;
  std::size_t bytes = 0;
  for (const std::span<const std::byte> source : sources) bytes += source.size();
  return bytes;
}

void StoredMatrix::copy_blocks(int logical, int first, int count, std::byte* out) const {
  if (writer) return writer(stored_row(logical), first, count, out);
  std::memcpy(out, row(logical) + stored_bytes(type, first), stored_bytes(type, count));
}

void StoredMatrix::decode_row(int logical, std::span<float> values) const {
  std::vector<std::byte> written(writer ? stored_bytes(type, columns) : 0);
  if (writer) copy_blocks(logical, 0, columns, written.data());
  decode_blocks(type, writer ? written.data() : row(logical), values);
  if (row_scales.empty()) return;
  for (float& value : values) value *= row_scales[logical];
}

}  // namespace tandem
