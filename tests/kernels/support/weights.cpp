#include "tests/kernels/support/weights.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>

#include "tests/kernels/support/cases.hpp"
#include "tests/kernels/support/data.hpp"

namespace tandem::kernels::test {
namespace {

constexpr int kPoolValues = 1 << 19;
constexpr std::size_t kLargestCopy = std::size_t{100} << 20U;  ///< The rows of a larger tensor stay in the pool.

template <typename T>
void put(std::byte* to, T value) {
  std::memcpy(to, &value, sizeof(T));
}

/// Any codes and group scales are valid, so only the floating-point fields of random bytes are set.
void set_scales(BlockType type, std::byte* block, Random& random) {
  const float size = random.uniform(0.01F, 0.03F) * (random.below(100) == 0 ? 30.0F : 1.0F);
  switch (type) {
    case BlockType::kF32:
      return put(block, size * random.normal());
    case BlockType::kF16:
      return put(block, to_half(size * random.normal()));
    case BlockType::kBF16:
      return put(block, static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(size * random.normal()) >> 16U));
    case BlockType::kQ8_0:
      return put(block, to_half(size / 74));
    case BlockType::kQ4_K:
    case BlockType::kQ5_K:
      put(block, to_half(size / (type == BlockType::kQ4_K ? 256.0F : 512.0F)));
      return put(block + 2, to_half(size / 34));
    case BlockType::kQ6_K:
      return put(block + 208, to_half(size / (random.below(2) == 0 ? 1400.0F : -1400.0F)));
  }
}

/// Rows are random stretches of these blocks, which is much quicker than drawing each.
const std::vector<std::byte>& block_pool(BlockType type) {
  static std::map<BlockType, std::vector<std::byte>> pools;
  std::vector<std::byte>& pool = pools[type];
  if (!pool.empty()) return pool;
  Random random(static_cast<int>(type));
  pool.resize(stored_bytes(type, kPoolValues));
  for (std::byte& byte : pool) byte = static_cast<std::byte>(random.below(256));
  for (std::size_t at = 0; at < pool.size(); at += block_info(type).bytes) set_scales(type, &pool[at], random);
  return pool;
}

}  // namespace

std::string WeightShape::describe() const {
  std::string description = role == WeightRole::kGated ? "gated" : role == WeightRole::kTable ? "table" : "projection";
  for (const StoredRows& rows : stack) description += text(" ", rows.count, "x", block_info(rows.type).name);
  description += ", columns";
  for (const ColumnRun& run : runs) description += text(" ", run.first, "+", run.count);
  return description;
}

WeightSource random_weights(const WeightShape& shape) {
  int stored_columns = 0;
  for (const ColumnRun& run : shape.runs) stored_columns = std::max(stored_columns, run.first + run.count);
  const auto tensors = std::make_shared<std::vector<std::vector<std::byte>>>();
  WeightSource source{shape.role, {}, shape.runs, tensors};
  Random random(stored_columns);
  for (const auto [type, count] : shape.stack) {
    const BlockInfo info = block_info(type);
    const std::size_t row_bytes = stored_bytes(type, stored_columns);
    std::vector<std::byte>& tensor = tensors->emplace_back(count * row_bytes <= kLargestCopy ? count * row_bytes : 0);
    for (int row = 0; row < count; ++row) {
      const int first_block = random.below((kPoolValues - stored_columns) / info.values);
      const std::byte* data = block_pool(type).data() + std::ptrdiff_t{first_block} * info.bytes;
      if (!tensor.empty()) data = static_cast<std::byte*>(std::memcpy(&tensor[row * row_bytes], data, row_bytes));
      source.rows.push_back({type, data});
    }
  }
  return source;
}

std::vector<float> decode_row(const WeightSource& source, int row) {
  const auto [type, data] = source.rows[row];
  std::vector<float> values(source.columns());
  std::span rest(values);
  for (const ColumnRun& run : source.runs) {
    decode_blocks(type, data + stored_bytes(type, run.first), rest.first(run.count));
    rest = rest.subspan(run.count);
  }
  return values;
}

}  // namespace tandem::kernels::test
