#include "tests/kernels/support/weights.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <memory>

#include "common/quant/random_blocks.hpp"
#include "tests/kernels/support/cases.hpp"
#include "tests/kernels/support/data.hpp"

namespace tandem::kernels::test {
namespace {

constexpr int kPoolValues = 1 << 19;
constexpr std::size_t kLargestCopy = std::size_t{100} << 20U;  ///< The rows of a larger tensor stay in the pool.

/// Rows are random stretches of these blocks, which is much quicker than drawing each.
const std::vector<std::byte>& block_pool(BlockType type) {
  static std::map<BlockType, std::vector<std::byte>> pools;
  std::vector<std::byte>& pool = pools[type];
  if (!pool.empty()) return pool;
  Random random(static_cast<int>(type));
  pool = random_blocks(type, kPoolValues,
                       [&] { return random.uniform(0.01F, 0.03F) * (random.below(100) == 0 ? 30.0F : 1.0F); });
  return pool;
}

}  // namespace

std::string WeightShape::describe() const {
  std::string description = role == WeightRole::kGated ? "gated" : role == WeightRole::kTable ? "table" : "projection";
  for (const StoredRows& rows : stack) description += text(" ", rows.count, "x", block_info(rows.type).name);
  description += ", columns";
  for (const ColumnRun& run : runs) description += text(" ", run.first, "+", run.count);
  return description + (scaled ? ", scaled" : "") + (inputs.empty() ? "" : ", mapped");
}

WeightSource random_weights(const WeightShape& shape) {
  int stored_columns = 0;
  for (const ColumnRun& run : shape.runs) stored_columns = std::max(stored_columns, run.first + run.count);
  const auto tensors = std::make_shared<std::vector<std::vector<std::byte>>>();
  WeightSource source{shape.role, {}, shape.runs, tensors, shape.inputs};
  Random random(stored_columns);
  for (const auto [type, count, input] : shape.stack) {
    const BlockInfo info = block_info(type);
    const std::size_t row_bytes = stored_bytes(type, stored_columns);
    std::vector<std::byte>& tensor = tensors->emplace_back(count * row_bytes <= kLargestCopy ? count * row_bytes : 0);
    for (int row = 0; row < count; ++row) {
      const int first_block = random.below((kPoolValues - stored_columns) / info.values);
      const std::byte* data = block_pool(type).data() + std::ptrdiff_t{first_block} * info.bytes;
      if (!tensor.empty()) data = static_cast<std::byte*>(std::memcpy(&tensor[row * row_bytes], data, row_bytes));
      source.rows.push_back({type, data, shape.scaled ? random.uniform(-2, 2) : 1, input});
    }
  }
  return source;
}

int input_width(const WeightShape& shape) {
  if (shape.inputs.empty() || shape.inputs[0].columns.empty()) return WeightSource{.runs = shape.runs}.columns();
  return round_up(std::ranges::max(shape.inputs[0].columns) + 1, kColumnMultiple);
}

std::vector<float> decode_row(const WeightSource& source, int row) {
  const SourceRow& stored = source.rows[row];
  std::vector<float> values(source.columns());
  std::span rest(values);
  for (const ColumnRun& run : source.runs) {
    decode_blocks(stored.type, stored.data + stored_bytes(stored.type, run.first), rest.first(run.count));
    rest = rest.subspan(run.count);
  }
  for (float& value : values) value *= stored.scale;
  if (stored.input < 0) return values;

  const InputMap& map = source.inputs[stored.input];
  const unsigned size = map.hadamard_size;
  std::vector<float> restored(input_width({.runs = source.runs, .inputs = source.inputs}));
  for (unsigned c = 0; c < values.size(); ++c) {
    double sum = 0;
    for (unsigned i = 0; i < size; ++i) sum += values[c / size * size + i] * (std::popcount(i & c) % 2 == 0 ? 1 : -1);
    const int column = map.columns.empty() ? static_cast<int>(c) : map.columns[c];
    if (column >= 0) restored[column] = sum / std::sqrt(size) * (map.factors.empty() ? 1 : map.factors[c]);
  }
  return restored;
}

}  // namespace tandem::kernels::test
