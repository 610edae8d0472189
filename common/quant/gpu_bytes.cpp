#include "common/quant/gpu_bytes.hpp"

#include <array>
#include <utility>

#include "common/quant/codes.hpp"

namespace tandem {
namespace {

constexpr std::size_t kRunValues = 256;

std::size_t run_bytes(BlockType type) {
  if (block_info(type).values == 1) return 2 * kRunValues;
  if (type == BlockType::kQ6_K) return 212;
  const std::optional<Coding> coding = coding_of(type);
  if (!coding) return stored_bytes(type, kRunValues);
  const std::size_t codes = coding->bits * kRunValues / 8;
  if (coding->kind == CodeKind::kE4M3) return codes + 8;
  if (coding->kind == CodeKind::kE2M1) return codes + 16;
  return codes + std::size_t{16} * (coding->short_groups ? 2 : 1) * (coding->offsets ? 2 : 1);
}

/// 0 if the type has no compact form.
std::size_t compact_run_bytes(BlockType type) {
  using enum BlockType;
  constexpr auto kBytes = std::to_array<std::pair<BlockType, std::size_t>>({{kIQ1_S, 54},
                                                                            {kIQ1_M, 58},
                                                                            {kIQ2_XXS, 70},
                                                                            {kIQ2_XS, 78},
                                                                            {kIQ2_S, 82},
                                                                            {kIQ3_XXS, 102},
                                                                            {kIQ3_S, 110},
                                                                            {kQ2_K, 84},
                                                                            {kQ3_K, 114},
                                                                            {kQ1_0, 36},
                                                                            {kTQ1_0, 56},
                                                                            {kPTQ1_0, 56},
                                                                            {kTQ2_0, 68},
                                                                            {kPQ2_0, 68},
                                                                            {kQ2_0, 72}});
  for (const auto& [listed, bytes] : kBytes) {
    if (listed == type) return bytes;
  }
  return 0;
}

}  // namespace

bool has_compact_form(BlockType type) { return compact_run_bytes(type) > 0; }

std::size_t gpu_bytes(BlockType type, std::size_t values, bool compact) {
  return values * (compact && has_compact_form(type) ? compact_run_bytes(type) : run_bytes(type)) / kRunValues;
}

}  // namespace tandem
