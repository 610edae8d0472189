#include "worker/draft/draft_head.hpp"

#include <algorithm>

#include "common/quant/gpu_bytes.hpp"
#include "common/quant/quantize.hpp"
#include "proto/require.hpp"

namespace tandem::worker {

StoredMatrix in_four_bits(StoredMatrix matrix) {
  const bool is_small = gpu_bytes(matrix.type, kQuantizeMultiple) <= gpu_bytes(BlockType::kQ4_K, kQuantizeMultiple);
  if (is_small || matrix.columns % kQuantizeMultiple != 0) return matrix;
  StoredMatrix rounded{.type = BlockType::kQ4_K,
                       .rows = matrix.rows,
                       .columns = matrix.columns,
                       .column_heads = matrix.column_heads,
                       .input = matrix.input};
  rounded.writer = [matrix = std::move(matrix)](int row, int first, int count, std::byte* out) {
    std::vector<float> values(matrix.columns);
    matrix.decode_row(row, values);
    quantize_blocks(BlockType::kQ4_K, std::span(values).subspan(first, count), out);
  };
  return rounded;
}

Head load_draft_head(ShardLoader& loader, std::span<const int> vocabulary) {
  const ShardShape& shape = loader.shape();
  const ModelConfig& model = shape.model;
  require(std::ssize(vocabulary) >= shape.ranks && std::ranges::is_sorted(vocabulary) && vocabulary.front() >= 0 &&
              vocabulary.back() < shape.vocab_size,
          "the draft vocabulary must be ascending token ids, at least one for each rank");
  const auto bound = [&](int rank) { return vocabulary.begin() + std::ssize(vocabulary) * rank / shape.ranks; };
  const std::vector<int> ids(bound(shape.rank), bound(shape.rank + 1));
  const char* name = model.has_draft_head    ? "mtp.draft_head.weight"
                     : model.tied_embeddings ? "embed_tokens.weight"
                                             : "lm_head.weight";
  StoredMatrix head = in_four_bits(loader.file().matrix(name, model.vocab_rows, model.hidden_size));
  return {loader.matrix({kernels::WeightRole::kTable, {{std::move(head), ids}}, {{0, model.hidden_size}}}),
          {.count = static_cast<int>(ids.size()), .ids = loader.upload(ids)}};
}

}  // namespace tandem::worker
