#include "kernels/bench/random_matrix.hpp"

#include <random>

#include "common/model/random_blocks.hpp"

namespace tandem::kernels::bench {
namespace {

constexpr int kRowStarts = 1024;

}  // namespace

WeightSource random_matrix(const MatrixShape& shape, BlockType type) {
  const std::size_t block_bytes = block_info(type).bytes;
  std::mt19937 random;
  const auto pool = std::make_shared<std::vector<std::byte>>(
      random_blocks(type, shape.columns + kRowStarts * block_info(type).values, [] { return kWeightDeviation; }));

  WeightSource source{shape.role, {}, {{0, shape.columns}}, pool};
  for (int row = 0; row < shape.outputs; ++row) {
    source.rows.push_back({type, pool->data() + random() % kRowStarts * block_bytes});
  }
  return source;
}

}  // namespace tandem::kernels::bench
