#include "kernels/bench/random_matrix.hpp"

#include <bit>
#include <cstring>
#include <random>

namespace tandem::kernels::bench {
namespace {

constexpr int kRowStarts = 1024;

template <typename T>
void put(std::byte* to, T value) {
  std::memcpy(to, &value, sizeof(T));
}

/// Random bytes are valid codes and group scales. This sets the other fields, so that the weights are about `size`.
void set_size(BlockType type, std::byte* block, float size) {
  switch (type) {
    case BlockType::kF32:
      return put(block, size);
    case BlockType::kF16:
      return put(block, to_half(size));
    case BlockType::kBF16:
      return put(block, static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(size) >> 16U));
    case BlockType::kQ8_0:
      return put(block, to_half(size / 74));
    case BlockType::kQ4_K:
    case BlockType::kQ5_K:
      put(block, to_half(size / (type == BlockType::kQ4_K ? 256.0F : 512.0F)));
      return put(block + sizeof(Half), to_half(size / 34));
    case BlockType::kQ6_K:
      return put(block + block_info(type).bytes - sizeof(Half), to_half(size / 1400));
  }
}

}  // namespace

WeightSource random_matrix(const MatrixShape& shape, BlockType type) {
  const std::size_t block_bytes = block_info(type).bytes;
  std::mt19937 random;
  std::normal_distribution<float> size(0, kWeightDeviation);
  auto pool = std::make_shared<std::vector<std::byte>>(stored_bytes(type, shape.columns) + kRowStarts * block_bytes);
  for (std::byte& byte : *pool) byte = static_cast<std::byte>(random());
  for (std::size_t at = 0; at < pool->size(); at += block_bytes) set_size(type, &(*pool)[at], size(random));

  WeightSource source{shape.role, {}, {{0, shape.columns}}, pool};
  for (int row = 0; row < shape.outputs; ++row) {
    source.rows.push_back({type, pool->data() + random() % kRowStarts * block_bytes});
  }
  return source;
}

}  // namespace tandem::kernels::bench
