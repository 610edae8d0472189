#include "kernels/cuda/staged_rows.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "common/parallel.hpp"
#include "common/quant/codes.hpp"
#include "common/quant/factored_blocks.hpp"

namespace tandem::kernels::cuda {
namespace {

constexpr std::size_t kSlabGroups = sizeof(CodedSlab::codes) / kCodeGroupValues;

/// The factor that brings a row's largest scale or offset as high as its encoding can take without overflow, so that
/// the smallest keep all their bits in FP16. A power of two changes none of those bits. For FP8 it is the quotient
/// itself, because there one FP32 scale often serves the whole row.
float gain_for(float largest, CodeKind kind) {
  if (largest < 0x1p-100F || largest > 0x1p100F) return 1;
  if (kind == CodeKind::kE4M3) return 128 / largest;
  return std::ldexp(1.0F, (kind == CodeKind::kE2M1 ? 15 : kind == CodeKind::kTable ? 14 : 7) - std::ilogb(largest));
}

/// How many times too small the levels are as their encoding decodes them.
float shortfall(CodeKind kind) {
  return kind == CodeKind::kTable ? 0x1p24F : kind == CodeKind::kE2M1 ? 0x1p14F : kind == CodeKind::kE4M3 ? 0x1p8F : 1;
}

/// Returns what the decoded weights must be multiplied by.
float write_slabs(std::span<const CodeGroup> groups, CodeKind kind, CodedSlab* out) {
  float largest = 0;
  for (const CodeGroup& group : groups) largest = std::max({largest, std::abs(group.scale), std::abs(group.offset)});
  const float gain = gain_for(largest, kind);
  for (std::size_t g = 0; g < groups.size(); ++g) {
    CodedSlab& slab = out[g / kSlabGroups];
    std::memcpy(slab.codes + g % kSlabGroups * kCodeGroupValues, groups[g].codes.data(), kCodeGroupValues);
    slab.scales[g % kSlabGroups] = to_half(groups[g].scale * gain);
    slab.offsets[g % kSlabGroups] = to_half(groups[g].offset * gain);
  }
  return shortfall(kind) / gain;
}

/// Gives a row's units the gain that write_slabs() would give its scales, and returns the same. The GPU then multiplies
/// two exact factors where write_slabs() rounds their product, so both arrive at the same FP16 scale.
float apply_gain(std::span<FactoredBlock> blocks, CodeKind kind) {
  float largest = 0;
  for (FactoredBlock& block : blocks) {
    const auto [least, most] = std::ranges::minmax(block.scales);
    const auto largest_scale = static_cast<float>(std::max<int>(most, -least));
    const auto largest_offset = static_cast<float>(std::ranges::max(block.offsets));
    // A unit that only multiplies zeros may be of any size, and must not overflow.
    if (largest_scale == 0) block.unit *= 0;
    if (largest_offset == 0) block.offset_unit *= 0;
    largest = std::max({largest, std::abs(block.unit) * largest_scale, std::abs(block.offset_unit) * largest_offset});
  }
  const float gain = gain_for(largest, kind);
  for (FactoredBlock& block : blocks) {
    block.unit *= gain;
    block.offset_unit *= gain;
  }
  return shortfall(kind) / gain;
}

bool is_factored(const Segment& segment) { return segment.compact && factoring_of(segment.type); }

}  // namespace

std::size_t staged_row_bytes(const Segment& segment) {
  if (is_factored(segment)) return segment.columns / FactoredBlock::kValues * sizeof(FactoredBlock);
  if (coding_of(segment.type)) return segment.columns / sizeof(CodedSlab::codes) * sizeof(CodedSlab);
  return stored_bytes(segment.type, segment.columns);
}

void stage_rows(const Segment& segment, std::span<const SourceRow> rows, std::span<const ColumnRun> runs,
                std::byte* out, float* scales) {
  const BlockType type = segment.type;
  const std::optional<Coding> coding = coding_of(type);
  const bool factored = is_factored(segment);
  const std::size_t row_bytes = staged_row_bytes(segment);

  // Page faults on the mapped file make one thread several times slower than the link to the GPU.
  constexpr std::size_t kBytesPerThread = std::size_t{2} << 20U;
  const std::size_t threads =
      std::min<std::size_t>(ceil_div(rows.size() * row_bytes, kBytesPerThread), coding ? 16 : 8);
  for_each_range(rows.size(), threads, [&](std::size_t begin, std::size_t end) {
    std::vector<CodeGroup> groups(coding ? segment.columns / kCodeGroupValues : 0);
    for (std::size_t i = begin; i < end; ++i) {
      std::byte* to = out + i * row_bytes;
      const std::span blocks(reinterpret_cast<FactoredBlock*>(to), factored ? row_bytes / sizeof(FactoredBlock) : 0);
      std::size_t done = 0;
      for (const ColumnRun& run : runs) {
        const std::byte* from = rows[i].data + stored_bytes(type, run.first);
        if (factored) {
          factor_blocks(type, from, blocks.subspan(done / FactoredBlock::kValues, run.count / FactoredBlock::kValues));
        } else if (coding) {
          unpack_blocks(type, from, std::span(groups).subspan(done / kCodeGroupValues, run.count / kCodeGroupValues));
        } else {
          std::memcpy(to + stored_bytes(type, done), from, stored_bytes(type, run.count));
        }
        done += run.count;
      }
      scales[i] = rows[i].scale;
      if (factored) {
        scales[i] *= apply_gain(blocks, coding->kind);
      } else if (coding) {
        scales[i] *= write_slabs(groups, coding->kind, reinterpret_cast<CodedSlab*>(to));
      }
    }
  });
}

}  // namespace tandem::kernels::cuda
