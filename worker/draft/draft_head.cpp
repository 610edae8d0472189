#include "worker/draft/draft_head.hpp"

#include <algorithm>
#include <utility>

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

void DraftHead::load(ShardLoader& loader, std::span<const int> vocabulary, bool as_stored) {
  const ShardShape& shape = loader.shape();
  const ModelConfig& model = shape.model;
  require(std::ssize(vocabulary) >= shape.ranks && std::ranges::is_sorted(vocabulary) && vocabulary.front() >= 0 &&
              vocabulary.back() < shape.vocab_size && std::ssize(vocabulary) <= shape.vocab_size,
          "the draft vocabulary must be ascending token ids, at least one for each rank");
  const auto bound = [&](int rank) { return vocabulary.begin() + std::ssize(vocabulary) * rank / shape.ranks; };
  ids_.assign(bound(shape.rank), bound(shape.rank + 1));
  table_rows_ = static_cast<int>(ids_.size());
  vocab_size_ = shape.vocab_size;
  const auto read = [&](const char* name) { return loader.file().matrix(name, model.vocab_rows, model.hidden_size); };
  const StoredMatrix real = read(model.tied_embeddings ? "embed_tokens.weight" : "lm_head.weight");
  StoredMatrix head = model.has_draft_head ? read("mtp.draft_head.weight") : real;
  if (!as_stored) head = in_four_bits(std::move(head));
  table_ = loader.matrix({kernels::WeightRole::kTable, {{std::move(head), ids_}}, {{0, model.hidden_size}}});

  // Embed cannot decode a table whose columns are stored in another order, so such a head goes without a tail.
  const int lacking = shape.vocab_size - static_cast<int>(vocabulary.size());
  tail_.places = real.input.columns.empty() ? std::min(proto::kTailPlaces, lacking) : 0;
  tail_.width = model.hidden_size;
  ids_.resize(table_rows_ + tail_.places, kernels::kVacantToken);
}

void DraftHead::lay_out(Arena& arena) {
  tail_.rows = arena.take_rows(tail_.places, tail_.width);
  device_ids_ = arena.take<int>(ids_.size());
  tail_.tokens = device_ids_ == nullptr ? nullptr : device_ids_ + table_rows_;
  arrivals_ = arena.take<Arrivals>(1);
  is_uploaded_ = false;
}

void DraftHead::plan_round(const DraftContext& context, const proto::Round& round) {
  if (!std::exchange(is_uploaded_, true)) context.backend.upload(device_ids_, ids_.data(), sizeof(int) * ids_.size());
  const proto::TailUpdate& update = round.tail;
  if (tail_.places == 0 || (!update.empties && update.tokens.empty())) return;

  const std::span<int> ids = std::span(ids_).subspan(table_rows_);
  if (update.empties) std::ranges::fill(ids, kernels::kVacantToken);
  const kernels::VocabularyPart& held = context.model.head().vocabulary;
  std::vector<proto::TailToken> own;
  for (const proto::TailToken& each : update.tokens) {
    require(each.place >= 0 && each.place < tail_.places && each.token >= 0 && each.token < vocab_size_,
            "the tail's places and tokens must exist");
    const bool is_own = each.token >= held.first_token && each.token < held.first_token + held.count;
    ids[each.place] = is_own ? each.token : kernels::kVacantToken;
    if (is_own) own.push_back(each);
  }
  context.backend.upload(device_ids_ + table_rows_, ids.data(), ids.size_bytes());
  for (std::size_t first = 0; first < own.size(); first += kMaxRoundRows) {
    decode_rows(context, std::span(own).subspan(first, std::min<std::size_t>(kMaxRoundRows, own.size() - first)));
  }
}

void DraftHead::decode_rows(const DraftContext& context, std::span<const proto::TailToken> tokens) const {
  Arrivals arrivals{};
  std::ranges::transform(tokens, arrivals.tokens.begin(), &proto::TailToken::token);
  std::ranges::transform(tokens, arrivals.places.begin(), &proto::TailToken::place);
  context.backend.upload(arrivals_, &arrivals, sizeof(arrivals));
  const Head& real = context.model.head();
  const int count = static_cast<int>(tokens.size());
  const kernels::Partials values = context.backend.embed(
      {real.table, real.vocabulary.first_token, arrivals_->tokens.data(), count, context.buffers.product});
  context.backend.store_tail({tail_, values, arrivals_->places.data(), count});
}

kernels::VocabularyPart DraftHead::vocabulary() const {
  return {.count = static_cast<int>(ids_.size()), .ids = device_ids_};
}

kernels::Partials DraftHead::logits(const DraftContext& context, kernels::HalfRows hidden, int rows) const {
  const kernels::Partials logits = context.model.linear(table_, hidden, rows);
  if (tail_.places == 0) return logits;
  // The scratch has room for whole rows of logits, and the head with its tail is no longer than the vocabulary.
  auto* scratch = reinterpret_cast<float*>(context.buffers.scratch);
  return context.backend.append_tail({tail_, hidden, rows, logits, table_rows_, scratch});
}

}  // namespace tandem::worker
