#include "common/quant/random_blocks.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <random>

#include "common/half.hpp"

namespace tandem {
namespace {

template <typename T>
void put(std::uint8_t* to, T value) {
  std::memcpy(to, &value, sizeof(T));
}

/// Random bytes are valid codes and group scales. This sets the fields that multiply a whole block.
void set_unit(BlockType type, std::uint8_t* block, float unit) {
  using enum BlockType;
  const auto with_minimum = [&](int at, float mean_code) {
    put(block + at, to_half(unit));
    put(block + at + 2, to_half(unit * mean_code));
  };
  switch (type) {
    case kBF16:
      return put(block, static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(unit) >> 16U));
    case kQ4_K:
    case kQ5_K:
      return with_minimum(0, type == kQ4_K ? 7.5F : 15.5F);
    case kQ4_1:
    case kQ5_1:
      return with_minimum(0, type == kQ4_1 ? -7.5F : -15.5F);
    case kQ2_K:
      return with_minimum(80, 1.5F);
    case kQ6_K:
    case kQ3_K:
    case kTQ1_0:
    case kTQ2_0:
    case kPTQ1_0:
      return put(block + block_info(type).bytes - 2, to_half(unit));
    case kIQ1_M:
      for (int i = 0; i < 4; ++i) block[49 + 2 * i] = (block[49 + 2 * i] & 15) | to_half(unit).bits >> (4 * i) << 4;
      return;
    case kMXFP4:
      return put(block, static_cast<std::uint8_t>(std::bit_cast<std::uint32_t>(unit * std::sqrt(2.0F)) >> 23U));
    case kNVFP4:
      for (int i = 0; i < 4; ++i)
        block[i] = std::min(126, (to_half(std::abs(unit) / 256).bits >> 7) + block[4 + i] % 2);
      return;
    case kFP8:
      std::replace_if(block + 4, block + 132, [](std::uint8_t code) { return code % 128 == 127; }, 0);  // NaN.
      return put(block, unit);
    case kInt4Zero:
      put(block + 4, static_cast<float>(5 + block[8] % 6));
      [[fallthrough]];
    case kF32:
    case kInt4:
    case kInt5:
    case kInt6:
      return put(block, unit);
    default:
      return put(block, to_half(unit));
  }
}

}  // namespace

std::vector<std::byte> random_blocks(BlockType type, std::size_t values, const std::function<float()>& next_size) {
  const BlockInfo info = block_info(type);
  std::mt19937 random(static_cast<unsigned>(type));
  std::vector<std::byte> blocks(stored_bytes(type, values));
  for (std::byte& byte : blocks) byte = static_cast<std::byte>(random());
  const auto block = [&](std::size_t index) { return reinterpret_cast<std::uint8_t*>(&blocks[index * info.bytes]); };

  std::vector<float> sample(std::min<std::size_t>(values, 4096));
  for (std::size_t i = 0; i < sample.size() / info.values; ++i) set_unit(type, block(i), 1);
  decode_blocks(type, blocks.data(), sample);
  const float unit_size = std::sqrt(std::inner_product(sample.begin(), sample.end(), sample.begin(), 0.0F) /
                                    static_cast<float>(sample.size()));

  std::normal_distribution<float> normal;
  for (std::size_t i = 0; i < values / info.values; ++i) {
    const float factor = info.values == 1 ? normal(random) : random() % 2 == 0 ? 1.0F : -1.0F;
    set_unit(type, block(i), factor * next_size() / unit_size);
  }
  return blocks;
}

}  // namespace tandem
