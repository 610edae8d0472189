#include "kernels/cpu/gpu_sizes.hpp"

#include <algorithm>

#include "common/model/config.hpp"
#include "common/quant/codes.hpp"
#include "common/quant/gpu_bytes.hpp"

namespace tandem::kernels::cpu {

std::size_t gpu_weight_bytes(const WeightSource& source) {
  const std::size_t columns = source.columns();
  std::size_t bytes = 0;
  for (auto first = source.rows.begin(); first != source.rows.end();) {
    const auto end =
        std::find_if(first, source.rows.end(), [&](const SourceRow& row) { return row.type != first->type; });
    const std::size_t rows = end - first;
    const bool has_row_scales = coding_of(first->type) || first->scale != 1;
    bytes += gpu_bytes(first->type, rows * columns, source.compact) + (has_row_scales ? sizeof(float) * rows : 0);
    first = end;
  }
  for (const InputMap& input : source.inputs) bytes += sizeof(float) * (input.columns.size() + input.factors.size());
  return bytes;
}

std::size_t gpu_weight_scratch_bytes(const WeightSource& source) {
  constexpr std::size_t kStagingBytes = std::size_t{32} << 20U;
  constexpr std::size_t kMappedRows = 1024;
  if (source.role == WeightRole::kExperts) return kStagingBytes;
  const bool is_expanded = source.role != WeightRole::kTable;
  const std::size_t rows = (is_expanded ? source.rows.size() : 0) + (source.inputs.empty() ? 0 : kMappedRows);
  return std::max(kStagingBytes, sizeof(Half) * rows * source.columns());
}

std::size_t gpu_attention_scratch_bytes(int query_heads, int kv_heads, int rows) {
  constexpr int kMultiprocessors = 80;
  constexpr int kMostSplits = 64;
  constexpr std::size_t kQueryAndScoreBytes = sizeof(Half) * kHeadDim + 2048;
  constexpr std::size_t kPartBytes = sizeof(float) * (kHeadDim + 2);
  const std::size_t parts = rows + std::clamp(kMultiprocessors / kv_heads, 1, kMostSplits) * kMaxRoundRows;
  return query_heads * (kQueryAndScoreBytes * rows + kPartBytes * parts);
}

}  // namespace tandem::kernels::cpu
