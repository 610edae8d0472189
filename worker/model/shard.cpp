#include "worker/model/shard.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/error.hpp"
#include "common/yarn.hpp"

namespace tandem::worker {
namespace {

/// A rank's share of `total`, which must be a multiple of `multiple`.
int share(int total, int ranks, int multiple, const char* what) {
  if (total % (ranks * multiple) != 0) {
    throw Error(fmt::format("the model's {} ({}) cannot be cut into {} multiples of {}{}", what, total, ranks, multiple,
                            ranks > 1 ? "; use a smaller --tp" : ""));
  }
  return total / ranks;
}

}  // namespace

ShardShape::ShardShape(const ModelConfig& config, int rank, int ranks, bool mtp, float yarn_factor)
    : model(config),
      rope(kernels::yarn_rope(config.rope_theta, config.max_positions, yarn_factor)),
      rank(rank),
      ranks(ranks),
      mtp(mtp),
      query_heads(share(config.query_heads, ranks, 1, "query heads")),
      kv_heads(share(config.kv_heads, ranks, 1, "KV heads")),
      key_heads(share(config.gdn_key_heads, ranks, 1, "Gated DeltaNet key heads")),
      value_heads(
          share(config.gdn_value_heads, ranks, kernels::kColumnMultiple / kGdnHeadDim, "Gated DeltaNet value heads")),
      mlp_size(share(config.mlp_size, ranks, kernels::kColumnMultiple, "MLP size")),
      table_rows(share(config.vocab_rows, ranks, 1, "vocabulary size")),
      gdn_layers(static_cast<int>(std::ranges::count(config.layers, LayerKind::kGdn))),
      attention_layers(static_cast<int>(config.layers.size()) - gdn_layers + (mtp ? 1 : 0)) {
  model.max_positions = yarn_positions(config.max_positions, yarn_factor);
  if (config.hidden_size % kernels::kColumnMultiple != 0 || config.hidden_size > kernels::kMaxNormWidth) {
    throw Error(fmt::format("the model's hidden size is {}, but the kernels need a multiple of {} up to {}",
                            config.hidden_size, kernels::kColumnMultiple, kernels::kMaxNormWidth));
  }
  if (constexpr int kMostRows = kernels::kSummarySlice * kernels::kMaxSummarySlices; table_rows > kMostRows) {
    throw Error(fmt::format("a rank can sample from {} tokens, not {}; use a larger --tp", kMostRows, table_rows));
  }
  if (mtp) share(2 * config.hidden_size, ranks, kernels::kColumnMultiple, "MTP input size");
}

}  // namespace tandem::worker
