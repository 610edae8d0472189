#include "common/quant/quantize.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <string>

#include "common/error.hpp"
#include "common/half.hpp"

namespace tandem {
namespace {

/// Rounds to 0..most; a NaN gives 0.
int nearest(float value, float most) { return static_cast<int>(std::min(most, std::max(0.0F, value + 0.5F))); }

float inverse(float step) { return step != 0 ? 1 / step : 0; }

/// 256 values in groups that each get a scale. Each group is a lane, so that sums over a group vectorize; `unroll 1`
/// keeps the short loops over the lanes whole for that.
template <int kCount>
struct Groups {
  static constexpr int kSize = kQuantizeMultiple / kCount;
  using Lanes = std::array<float, kCount>;

  explicit Groups(const float* block) {
    for (int i = 0; i < kSize; ++i) {
#pragma GCC unroll 1
      for (int group = 0; group < kCount; ++group) {
        const float value = values[i][group] = block[group * kSize + i];
        low[group] = std::min(low[group], value);
        high[group] = std::max(high[group], value);
      }
    }
  }

  /// Rounds each value to the nearest `step` * code - `offset`.
  void assign(const Lanes& step, Lanes offset, float most) {
    Lanes per_step;
    std::ranges::transform(step, per_step.begin(), inverse);
    for (int i = 0; i < kSize; ++i) {
#pragma GCC unroll 1
      for (int group = 0; group < kCount; ++group) {
        codes[i][group] = nearest((values[i][group] + offset[group]) * per_step[group], most);
      }
    }
  }

  /// Moves the steps and offsets to the least-squares fit of the codes. An offset cannot be negative.
  void refit(Lanes& step, Lanes& offset) const {
    Lanes code_sum{};
    Lanes value_sum{};
    Lanes squares{};
    Lanes products{};
    for (int i = 0; i < kSize; ++i) {
#pragma GCC unroll 1
      for (int group = 0; group < kCount; ++group) {
        const auto code = static_cast<float>(codes[i][group]);
        code_sum[group] += code;
        value_sum[group] += values[i][group];
        squares[group] += code * code;
        products[group] += code * values[i][group];
      }
    }
    for (int group = 0; group < kCount; ++group) {
      const float spread = kSize * squares[group] - code_sum[group] * code_sum[group];
      const float slope = (kSize * products[group] - code_sum[group] * value_sum[group]) * inverse(spread);
      const float shift = (slope * code_sum[group] - value_sum[group]) / kSize;
      if (!(slope > 0 && shift >= 0)) continue;
      step[group] = slope;
      offset[group] = shift;
    }
  }

  /// Of the block's value `index`.
  [[nodiscard]] int code(int index) const { return codes[index % kSize][index / kSize]; }

  std::array<Lanes, kSize> values;
  std::array<std::array<int, kCount>, kSize> codes;
  Lanes low{};
  Lanes high{};
};

// The blocks' layouts are explained in their decoders.

struct Q4KBlock {
  explicit Q4KBlock(const float* values) {
    constexpr int kRefits = 2;
    Groups<8> groups(values);
    Groups<8>::Lanes step;
    Groups<8>::Lanes offset;
    for (int group = 0; group < 8; ++group) {
      step[group] = (groups.high[group] - groups.low[group]) / 15;
      offset[group] = -groups.low[group];
    }
    for (int i = 0; i < kRefits; ++i) {
      groups.assign(step, offset, 15);
      groups.refit(step, offset);
    }
    step_unit = to_half(std::ranges::max(step) / 63);
    offset_unit = to_half(std::ranges::max(offset) / 63);
    for (int group = 0; group < 8; ++group) {
      const int steps = nearest(step[group] * inverse(to_float(step_unit)), 63);
      const int offsets = nearest(offset[group] * inverse(to_float(offset_unit)), 63);
      store_units(group, steps, offsets);
      step[group] = to_float(step_unit) * static_cast<float>(steps);
      offset[group] = to_float(offset_unit) * static_cast<float>(offsets);
    }
    groups.assign(step, offset, 15);
    for (int pair = 0; pair < 4; ++pair) {
      for (int i = 0; i < 32; ++i)
        nibbles[pair * 32 + i] = groups.codes[i][2 * pair] | groups.codes[i][2 * pair + 1] << 4;
    }
  }

  void store_units(int group, int steps, int offsets) {
    if (group < 4) {
      units[group] = steps;
      units[group + 4] = offsets;
    } else {
      units[group + 4] = (steps & 15) | (offsets & 15) << 4;
      units[group - 4] |= steps >> 4 << 6;
      units[group] |= offsets >> 4 << 6;
    }
  }

  Half step_unit;
  Half offset_unit;
  std::array<std::uint8_t, 12> units;
  std::array<std::uint8_t, 128> nibbles;
};

struct Q6KBlock {
  explicit Q6KBlock(const float* values) {
    Groups<16> groups(values);
    Groups<16>::Lanes step;
    Groups<16>::Lanes offset;
    float widest = 0;
    for (int group = 0; group < 16; ++group) {
      // Codes run from -32 to 31, so the value of the greatest magnitude takes -32, whatever its sign.
      step[group] = (groups.high[group] > -groups.low[group] ? groups.high[group] : groups.low[group]) / -32;
      widest = std::max(widest, std::abs(step[group]));
    }
    step_unit = to_half(widest / 127);
    for (int group = 0; group < 16; ++group) {
      const int count = nearest(step[group] * inverse(to_float(step_unit)) + 127, 254) - 127;
      steps[group] = static_cast<std::int8_t>(count);
      step[group] = to_float(step_unit) * static_cast<float>(count);
      offset[group] = 32 * step[group];
    }
    groups.assign(step, offset, 63);
    for (int half = 0; half < 2; ++half) {
      for (int i = 0; i < 32; ++i) {
        const auto code = [&](int run) { return groups.code(half * 128 + run * 32 + i); };
        nibbles[half * 64 + i] = (code(0) & 15) | (code(2) & 15) << 4;
        nibbles[half * 64 + 32 + i] = (code(1) & 15) | (code(3) & 15) << 4;
        bit_pairs[half * 32 + i] = code(0) >> 4 | code(1) >> 4 << 2 | code(2) >> 4 << 4 | code(3) >> 4 << 6;
      }
    }
  }

  std::array<std::uint8_t, 128> nibbles;
  std::array<std::uint8_t, 64> bit_pairs;
  std::array<std::int8_t, 16> steps;
  Half step_unit;
};

struct Q8Blocks {
  explicit Q8Blocks(const float* values) {
    Groups<8> groups(values);
    Groups<8>::Lanes step;
    Groups<8>::Lanes offset;
    for (int group = 0; group < 8; ++group) {
      blocks[group].step = to_half(std::max(groups.high[group], -groups.low[group]) / 127);
      step[group] = to_float(blocks[group].step);
      offset[group] = 127 * step[group];
    }
    groups.assign(step, offset, 254);
    for (int group = 0; group < 8; ++group) {
      for (int i = 0; i < 32; ++i) blocks[group].codes[i] = static_cast<std::int8_t>(groups.codes[i][group] - 127);
    }
  }

  struct Block {
    Half step;
    std::array<std::int8_t, 32> codes;
  };
  std::array<Block, 8> blocks;
};

template <BlockType kType, typename Block>
void quantize_all(std::span<const float> values, std::byte* blocks) {
  static_assert(sizeof(Block) == stored_bytes(kType, kQuantizeMultiple));
  for (std::size_t i = 0; i < values.size() / kQuantizeMultiple; ++i) {
    const Block block(values.data() + i * kQuantizeMultiple);
    std::memcpy(blocks + i * sizeof(Block), &block, sizeof(Block));
  }
}

}  // namespace

void quantize_blocks(BlockType type, std::span<const float> values, std::byte* blocks) {
  if (type == BlockType::kQ4_K) return quantize_all<BlockType::kQ4_K, Q4KBlock>(values, blocks);
  if (type == BlockType::kQ6_K) return quantize_all<BlockType::kQ6_K, Q6KBlock>(values, blocks);
  if (type == BlockType::kQ8_0) return quantize_all<BlockType::kQ8_0, Q8Blocks>(values, blocks);
  throw Error("Weights cannot be quantized to " + std::string(block_info(type).name) + ".");
}

}  // namespace tandem
