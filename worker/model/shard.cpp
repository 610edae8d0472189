#include "worker/model/shard.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "common/error.hpp"
#include "common/yarn.hpp"

namespace tandem::worker {

int split_evenly(int total, int ranks, int multiple, const char* what) {
  if (total % (ranks * multiple) != 0) {
    throw Error(fmt::format("the model's {} ({}) cannot be cut into {} multiples of {}{}", what, total, ranks, multiple,
                            ranks > 1 ? "; use a smaller --tp" : ""));
  }
  return total / ranks;
}

ShardShape::ShardShape(const ModelConfig& config, int rank, int ranks, int vocab_size, int drafter_layers,
                       float yarn_factor)
    : model(config),
      rope(kernels::yarn_rope(config.rope_theta, config.max_positions, yarn_factor)),
      rank(rank),
      ranks(ranks),
      vocab_size(vocab_size),
      query_heads(split_evenly(config.query_heads, ranks, 1, "query heads")),
      kv_heads(split_evenly(config.kv_heads, ranks, 1, "KV heads")),
      key_heads(split_evenly(config.gdn_key_heads, ranks, 1, "Gated DeltaNet key heads")),
      value_heads(split_evenly(config.gdn_value_heads, ranks, kernels::kColumnMultiple / kGdnHeadDim,
                               "Gated DeltaNet value heads")),
      mlp_size(split_evenly(config.mlp_size, ranks, kernels::kColumnMultiple,
                            config.experts.count > 0 ? "expert size" : "MLP size")),
      table_rows(split_evenly(config.vocab_rows, ranks, 1, "vocabulary size")),
      gdn_layers(static_cast<int>(std::ranges::count(config.layers, LayerKind::kGdn))),
      attention_layers(static_cast<int>(config.layers.size()) - gdn_layers),
      kv_layers(attention_layers + drafter_layers) {
  model.max_positions = yarn_positions(config.max_positions, yarn_factor);
  if (config.hidden_size % kernels::kColumnMultiple != 0 || config.hidden_size > kernels::kMaxNormWidth) {
    throw Error(fmt::format("the model's hidden size is {}, but the kernels need a multiple of {} up to {}",
                            config.hidden_size, kernels::kColumnMultiple, kernels::kMaxNormWidth));
  }
  if (constexpr int kMostRows = kernels::kSummarySlice * kernels::kMaxSummarySlices; table_rows > kMostRows) {
    throw Error(fmt::format("a rank can sample from {} tokens, not {}; use a larger --tp", kMostRows, table_rows));
  }
  if (vocab_size < 1 || vocab_size > config.vocab_rows) {
    throw Error(
        fmt::format("the tokenizer has {} tokens, but the model's tables have {} rows; they do not belong together",
                    vocab_size, config.vocab_rows));
  }
}

void ShardShape::check_chunk(int tokens) const {
  // The outputs of a chunk's experts are found by offsets of 32 bits.
  const int most = std::numeric_limits<int>::max() / (model.hidden_size * (model.experts.chosen + 1));
  if (model.experts.count == 0 || tokens <= most) return;
  throw Error(fmt::format("this model's experts take up to {} tokens at once; use a smaller --prefill-chunk", most));
}

}  // namespace tandem::worker
