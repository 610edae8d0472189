#include "worker/draft/draft_head.hpp"

#include "common/quant/gpu_bytes.hpp"
#include "common/quant/quantize.hpp"

namespace tandem::worker {

StoredMatrix as_draft_head(StoredMatrix head) {
  if (gpu_bytes(head.type, kQuantizeMultiple) <= gpu_bytes(BlockType::kQ4_K, kQuantizeMultiple)) return head;
  StoredMatrix draft{.type = BlockType::kQ4_K, .rows = head.rows, .columns = head.columns, .input = head.input};
  draft.writer = [head = std::move(head)](int row, int first, int count, std::byte* out) {
    std::vector<float> values(head.columns);
    head.decode_row(row, values);
    quantize_blocks(BlockType::kQ4_K, std::span(values).subspan(first, count), out);
  };
  return draft;
}

}  // namespace tandem::worker
