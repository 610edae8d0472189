#include "kernels/bench/random_matrix.hpp"

#include <random>

#include "common/quant/random_blocks.hpp"

namespace tandem::kernels::bench {
namespace {

constexpr int kRowStarts = 1024;

}  // namespace

WeightSource random_matrix(const MatrixShape& shape, const std::vector<BlockType>& types) {
  const auto pools = std::make_shared<std::vector<std::vector<std::byte>>>();
  for (const BlockType type : types) {
    const int values = shape.columns + kRowStarts * block_info(type).values;
    pools->push_back(random_blocks(type, values, [] { return kWeightDeviation; }));
  }
  std::mt19937 random;
  WeightSource source{shape.role, {}, {{0, shape.columns}}, pools};
  source.compact = shape.compact;
  for (int row = 0; row < shape.outputs; ++row) {
    const std::size_t part = row * types.size() / shape.outputs;
    source.rows.push_back({types[part], (*pools)[part].data() + random() % kRowStarts * block_info(types[part]).bytes});
  }
  return source;
}

}  // namespace tandem::kernels::bench
