#include "common/quant/gpu_bytes.hpp"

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

}  // namespace

std::size_t gpu_bytes(BlockType type, std::size_t values) { return values * run_bytes(type) / kRunValues; }

}  // namespace tandem
