#include "common/quant/blocks.hpp"

#include <doctest/doctest.h>

#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "common/half.hpp"

namespace tandem {
namespace {

using Bytes = const std::uint8_t*;

template <typename T>
T load(Bytes bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

double half_at(Bytes bytes) { return to_float(load<Half>(bytes)); }
int nibble(int byte, int which) { return byte >> (4 * which) & 15; }

double k_quant_weight(Bytes block, int element, int code) {
  const Bytes s = block + 4;
  const int j = element / 32;
  const int scale = j < 4 ? s[j] & 63 : nibble(s[j + 4], 0) + 16 * (s[j - 4] >> 6);
  const int minimum = j < 4 ? s[j + 4] & 63 : nibble(s[j + 4], 1) + 16 * (s[j] >> 6);
  return half_at(block) * scale * code - half_at(block + 2) * minimum;
}

/// One weight at a time, in double precision, straight from the byte offsets.
double weight(BlockType type, Bytes block, int e) {
  const int j = e / 32;
  switch (type) {
    case BlockType::kF32:
      return load<float>(block);
    case BlockType::kF16:
      return half_at(block);
    case BlockType::kBF16:
      return std::bit_cast<float>(std::uint32_t{load<std::uint16_t>(block)} << 16);
    case BlockType::kQ8_0:
      return half_at(block) * load<std::int8_t>(block + 2 + e);
    case BlockType::kQ4_K:
      return k_quant_weight(block, e, nibble(block[16 + 32 * (j / 2) + e % 32], j % 2));
    case BlockType::kQ5_K:
      return k_quant_weight(block, e,
                            nibble(block[48 + 32 * (j / 2) + e % 32], j % 2) + 16 * (block[16 + e % 32] >> j & 1));
    default:
      const int low = nibble(block[64 * (e / 128) + e % 64], e / 64 % 2);
      const int high = block[128 + 32 * (e / 128) + e % 32] >> (2 * (j % 4)) & 3;
      return half_at(block + 208) * load<std::int8_t>(block + 192 + e / 16) * (low + 16 * high - 32);
  }
  return 0;
}

TEST_CASE("random blocks at an odd address decode to the correctly rounded weights") {
  using enum BlockType;
  std::mt19937 random(1);
  for (const BlockType type : {kF32, kF16, kBF16, kQ8_0, kQ4_K, kQ5_K, kQ6_K}) {
    const BlockInfo info = block_info(type);
    CAPTURE(static_cast<int>(type));
    const int count = 101 * info.values;
    std::vector<std::uint8_t> bytes(1 + stored_bytes(type, count));
    for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(random());

    std::vector<float> values(count + 1, 7);
    decode_blocks(type, reinterpret_cast<const std::byte*>(bytes.data() + 1), std::span(values).first(count));
    CHECK(values.back() == 7);
    for (int i = 0; i < count; ++i) {
      const auto expected = static_cast<float>(weight(type, &bytes[1 + i / info.values * info.bytes], i % info.values));
      if (std::isnan(expected)) {
        REQUIRE(std::isnan(values[i]));
      } else {
        REQUIRE(values[i] == expected);
      }
    }
  }
}

}  // namespace
}  // namespace tandem
