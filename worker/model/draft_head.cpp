#include "worker/model/draft_head.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>

#include "common/half.hpp"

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

void quantize_row(const StoredMatrix& head, int row, Block* out) {
  if (head.type == BlockType::kQ4_K) {
    std::memcpy(out, head.row(row), stored_bytes(head.type, head.columns));
    return;
  }
  std::array<float, kBlockValues> values{};
  for (int column = 0; column < head.columns; column += kBlockValues) {
    decode_blocks(head.type, head.row(row) + stored_bytes(head.type, column), values);
    *out++ = quantize(values.data());
  }
}

}  // namespace

kernels::WeightSource draft_head_outline(const StoredMatrix& head, std::span<const int> ids) {
  return {kernels::WeightRole::kTable,
          std::vector<kernels::SourceRow>(ids.size(), {BlockType::kQ4_K, nullptr}),
          {{0, head.columns}},
          nullptr};
}

kernels::WeightSource make_draft_head(const StoredMatrix& head, std::span<const int> ids) {
  kernels::WeightSource source = draft_head_outline(head, ids);
  const std::size_t row_blocks = head.columns / kBlockValues;
  const std::shared_ptr<Block[]> blocks = std::make_unique_for_overwrite<Block[]>(ids.size() * row_blocks);
  source.owner = blocks;

  const std::size_t count = std::clamp(std::thread::hardware_concurrency(), 1U, 16U);
  std::vector<std::jthread> threads;
  for (std::size_t part = 0; part < count; ++part) {
    threads.emplace_back([&, part] {
      for (std::size_t i = ids.size() * part / count; i < ids.size() * (part + 1) / count; ++i) {
        Block* row = blocks.get() + i * row_blocks;
        quantize_row(head, ids[i], row);
        source.rows[i].data = reinterpret_cast<const std::byte*>(row);
      }
    });
  }
  threads.clear();
  return source;
}

}  // namespace tandem::worker
