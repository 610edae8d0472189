#include "worker/model/draft_head.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "common/half.hpp"
#include "common/model/gpu_bytes.hpp"

namespace tandem::worker {
namespace {

constexpr int kGroups = 8;
constexpr int kGroupValues = 32;
constexpr int kBlockValues = kGroups * kGroupValues;

/// value = d * scale * code - dmin * min, with a 6-bit scale and min for each group.
struct Block {
  Half d;
  Half dmin;
  std::array<std::uint8_t, 12> scales;
  std::array<std::uint8_t, kBlockValues / 2> codes;
};
static_assert(sizeof(Block) == block_info(BlockType::kQ4_K).bytes);

float inverse(float step) { return step > 0 ? 1 / step : 0; }

/// Rounds to 0..most; a NaN gives 0.
int nearest(float value, float most) { return static_cast<int>(std::min(most, std::max(0.0F, value + 0.5F))); }

Block quantize(const float* values) {
  std::array<float, kGroups> steps{};
  std::array<float, kGroups> offsets{};
  for (int group = 0; group < kGroups; ++group) {
    float low = 0;
    float high = 0;
    for (const float value : std::span(values + std::ptrdiff_t{group} * kGroupValues, kGroupValues)) {
      low = std::min(low, value);
      high = std::max(high, value);
    }
    steps[group] = (high - low) / 15;
    offsets[group] = -low;
  }
  Block block{to_half(std::ranges::max(steps) / 63), to_half(std::ranges::max(offsets) / 63), {}, {}};
  const float d = to_float(block.d);
  const float dmin = to_float(block.dmin);
  for (int group = 0; group < kGroups; ++group) {
    const int scale = nearest(steps[group] * inverse(d), 63);
    const int min = nearest(offsets[group] * inverse(dmin), 63);
    if (group < 4) {
      block.scales[group] = scale;
      block.scales[group + 4] = min;
    } else {
      block.scales[group + 4] = (scale & 15) | (min & 15) << 4;
      block.scales[group - 4] |= scale >> 4 << 6;
      block.scales[group] |= min >> 4 << 6;
    }
    const float offset = dmin * static_cast<float>(min);
    const float per_step = inverse(d * static_cast<float>(scale));
    for (int i = 0; i < kGroupValues; ++i) {
      const int code = nearest((values[group * kGroupValues + i] + offset) * per_step, 15);
      block.codes[group / 2 * kGroupValues + i] |= code << (group % 2 * 4);
    }
  }
  return block;
}

}  // namespace

StoredMatrix as_draft_head(StoredMatrix head) {
  if (gpu_bytes(head.type, kBlockValues) <= gpu_bytes(BlockType::kQ4_K, kBlockValues)) return head;
  StoredMatrix draft{.type = BlockType::kQ4_K, .rows = head.rows, .columns = head.columns, .input = head.input};
  draft.writer = [head = std::move(head)](int row, int first, int count, std::byte* out) {
    std::vector<float> values(head.columns);
    head.decode_row(row, values);
    for (int column = first; column < first + count; column += kBlockValues, out += sizeof(Block)) {
      const Block block = quantize(&values[column]);
      std::memcpy(out, &block, sizeof(Block));
    }
  };
  return draft;
}

}  // namespace tandem::worker
