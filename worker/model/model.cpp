#include "worker/model/model.hpp"

#include <algorithm>
#include <ranges>

namespace tandem::worker {

using kernels::Batch;
using kernels::HalfRows;
using kernels::Partials;

Model::Model(kernels::Backend& backend, Collective& collective, const ShardShape& shape, const Shard& shard,
             const Buffers& buffers)
    : backend_(backend), collective_(collective), shape_(shape), shard_(shard), buffers_(buffers) {}

HalfRows Model::run_layers(const Decoder& decoder, Partials update, const Pass& pass) {
  const Parts parts = cut(pass);
  if (pass.first_layer == 0) start_residual(parts, update, decoder.layers.front().input_norm);
  // The parts take turns with two matrices at a time. The second one's expansion lies in memory that they leave free.
  const std::span<std::byte> spare = buffers_.spare_product(parts.begin()->rows());
  for (const Layer& layer : decoder.layers | std::views::drop(pass.first_layer) | std::views::take(pass.most_layers)) {
    const Layer* next = &layer == &decoder.layers.back() ? nullptr : &layer + 1;
    const kernels::Weights* mlp_in = std::visit([](const auto& mlp) { return mlp.first(); }, layer.mlp);
    const kernels::Weights* next_in = next != nullptr ? next->mixer_in : nullptr;
    for (const Part& part : parts) {
      const HalfRows x = enter(part, &layer - decoder.layers.data());
      const Partials projected = backend_.linear(product(part, layer.mixer_in, x, layer.mixer_out));
      std::visit([&](const auto& mixer) { mix(mixer, layer.state_index, projected, part.pass); }, layer.mixer);
      update = backend_.linear(product(part, layer.mixer_out, buffers_.inner, mlp_in, spare));
      collective_.begin_add_norm(add_norm(part, update, layer.mlp_norm), part.lane);
    }
    for (const Part& part : parts) {
      update = std::visit([&](const auto& mlp) { return feed_forward(mlp, part, next_in, spare); }, layer.mlp);
      kernels::AddNorm sum = add_norm(part, update, next != nullptr ? next->input_norm : decoder.final_norm);
      if (next == nullptr) sum.checksum = &buffers_.step->rows.checksum;
      collective_.begin_add_norm(sum, part.lane);
    }
  }
  for (const Part& part : parts) await(part);
  return buffers_.normed.from_row(parts.begin()->first_row);
}

void Model::store_keys(const Layer& layer, const Partials& update, Pass pass) {
  pass.store_only = true;
  const Parts parts = cut(pass);
  start_residual(parts, update, layer.input_norm);
  for (const Part& part : parts) {
    const Partials projected = backend_.linear(product(part, layer.mixer_in, await(part), nullptr));
    mix(std::get<AttentionMixer>(layer.mixer), layer.state_index, projected, part.pass);
  }
}

void Model::start_residual(const Parts& parts, const Partials& update, const float* norm_weight) {
  for (const Part& part : parts) {
    kernels::AddNorm first = add_norm(part, update, norm_weight);
    first.update.data = update.row(part.first_row - parts.begin()->first_row);
    first.accumulate = false;
    if (collective_.scatters(first.rows)) backend_.zero(first.residual, sizeof(float) * first.rows * first.norm.width);
    collective_.begin_add_norm(first, part.lane);
  }
}

/// The cut depends only on the rows and on there being peers, so every link gives the same bits.
Model::Parts Model::cut(const Pass& pass) {
  constexpr int kLeastRows = 1024;  // In shorter halves, cuBLAS loses more than the overlap gains.
  const int rows = pass.batch.rows();
  if (!pass.chunk) return {{Part{pass}}};
  if (shape_.ranks == 1 || rows < kLeastRows) return {{Part{pass, 0, kMaxRoundRows}}};

  const int longest = round_up(ceil_div(rows, kLanes), kPageTokens);
  Parts parts{.all = {}, .count = kLanes};
  std::array<kernels::SequenceRows, kLanes> sequences;
  for (int lane = 0; lane < kLanes; ++lane) {
    const int first = lane * longest;
    Pass own = pass;
    own.chunk->position += first;
    own.chunk->rows = own.batch.width = std::min(longest, rows - first);
    own.batch.sequences = buffers_.lane_sequences + lane;
    if (pass.batch.rope_positions != nullptr) own.batch.rope_positions += std::ptrdiff_t{kernels::kRopeAxes} * first;
    sequences[lane] = *own.chunk;
    parts.all[lane] = {own, lane, kMaxRoundRows + first};
  }
  backend_.upload(buffers_.lane_sequences, sequences.data(), sizeof(sequences));
  return parts;
}

kernels::AddNorm Model::add_norm(const Part& part, const Partials& update, const float* weight) const {
  return {.update = update,
          .residual = buffers_.residual + std::ptrdiff_t{part.first_row} * shape_.model.hidden_size,
          .norm = norm(weight),
          .rows = part.rows(),
          .out = buffers_.normed.from_row(part.first_row)};
}

kernels::Linear Model::product(const Part& part, const kernels::Weights* weights, HalfRows x,
                               const kernels::Weights* next, std::span<std::byte> spare) const {
  return {weights, x, part.rows(), buffers_.product, next, spare, /*repeats=*/part.lane > 0};
}

HalfRows Model::await(const Part& part) {
  collective_.finish_add_norm(part.lane);
  return buffers_.normed.from_row(part.first_row);
}

HalfRows Model::enter(const Part& part, std::ptrdiff_t layer) {
  const HalfRows normed = await(part);
  if (!part.pass.tap) return normed;
  part.pass.tap({static_cast<int>(layer), buffers_.residual + std::ptrdiff_t{part.first_row} * shape_.model.hidden_size,
                 part.pass.chunk ? part.first_row - kMaxRoundRows : 0, part.rows(), collective_.scatters(part.rows())});
  return normed;
}

void Model::commit(const Batch& batch) {
  for (const Layer& layer : shard_.decoder.layers) {
    if (const auto* gdn = std::get_if<kernels::GdnWeights>(&layer.mixer)) mix(*gdn, layer.state_index, {}, {batch});
  }
}

void Model::mix(const AttentionMixer& mixer, int layer, const Partials& projected, const Pass& pass) {
  if (pass.sum_queries) {
    float* sums = buffers_.query_sums + std::ptrdiff_t{layer} * shape_.kv_heads * kernels::kContentDims;
    backend_.sum_queries({projected, shape_.query_heads, shape_.kv_heads, mixer.query_norm, shape_.model.rms_epsilon, 0,
                          pass.batch.rows(), sums});
  }
  backend_.attention({.projected = projected,
                      .query_heads = shape_.query_heads,
                      .kv_heads = shape_.kv_heads,
                      .query_norm = mixer.query_norm,
                      .key_norm = mixer.key_norm,
                      .epsilon = shape_.model.rms_epsilon,
                      .rope = shape_.rope,
                      .pages = buffers_.kv_pages(layer),
                      .batch = pass.batch,
                      .first_key = pass.first_key,
                      .scratch = buffers_.scratch,
                      .out = buffers_.inner,
                      .prefill_position = pass.chunk ? pass.chunk->position : -1,
                      .store_only = pass.store_only});
}

void Model::mix(const kernels::GdnWeights& mixer, int layer, const Partials& projected, const Pass& pass) {
  const std::ptrdiff_t first_head = std::ptrdiff_t{layer} * shape_.value_heads;
  backend_.gdn({.projected = projected,
                .key_heads = shape_.key_heads,
                .value_heads = shape_.value_heads,
                .weights = mixer,
                .epsilon = shape_.model.rms_epsilon,
                .states = buffers_.gdn_states + first_head,
                .logs = buffers_.gdn_logs + first_head * buffers_.capacity.sequence_rows,
                .slot_stride = buffers_.slot_heads,
                .log_rows = buffers_.capacity.sequence_rows,
                .batch = pass.batch,
                .scratch = reinterpret_cast<float*>(buffers_.scratch),
                .out = buffers_.inner});
}

Partials Model::feed_forward(const Mlp& mlp, const Part& part, const kernels::Weights* next,
                             std::span<std::byte> spare) {
  backend_.gated_linear({product(part, mlp.gate_up, await(part), mlp.down), buffers_.inner});
  return backend_.linear(product(part, mlp.down, buffers_.inner, next, spare));
}

Partials Model::feed_forward(const Experts& experts, const Part& part, const kernels::Weights* /*next*/,
                             std::span<std::byte> /*spare*/) {
  using enum kernels::ExpertStage;
  const HalfRows x = await(part);
  const kernels::Routing routing{shape_.model.experts, part.rows(), buffers_.routing};
  backend_.route({backend_.linear(product(part, experts.router, x, nullptr)), routing, part.pass.batch});
  const HalfRows inner{buffers_.inner.data, shape_.mlp_size};
  const auto multiply = [&](const kernels::Weights* weights, kernels::ExpertStage stage, HalfRows input) {
    const kernels::ExpertLinear op{
        weights, stage, routing, input, inner, buffers_.product, reinterpret_cast<Half*>(buffers_.scratch)};
    backend_.expert_linear(op);
    return op;
  };
  if (experts.gate != nullptr) multiply(experts.gate, kGate, x);
  multiply(experts.up, experts.gate != nullptr ? kUp : kGateUp, x);
  return multiply(experts.down, kDown, inner).planes();
}

void Model::sample(const Head& head, const Draw& draw) {
  sample(linear(head.table, draw.hidden, draw.rows), head.vocabulary, draw);
}

void Model::sample(const Partials& logits, const kernels::VocabularyPart& vocabulary, const Draw& draw) {
  StepRows& step = buffers_.step->rows;
  collective_.sample(backend_, prepare_summary(logits, vocabulary, draw),
                     {buffers_.all_summaries, shape_.ranks, draw.requests, draw.rows, step.samples.data(), draw.tokens,
                      step.tokens.data()});
}

kernels::History Model::history() const {
  return {.counts = buffers_.token_counts,
          .counts_stride = buffers_.vocab_rows,
          .tokens = buffers_.step->rows.tokens.data(),
          .biases = buffers_.biases,
          .masks = buffers_.masks,
          .mask_stride = buffers_.mask_words};
}

const kernels::RowSummary* Model::summarize(const Partials& logits, const kernels::VocabularyPart& vocabulary,
                                            const Draw& draw) {
  backend_.summarize(prepare_summary(logits, vocabulary, draw));
  collective_.all_gather(buffers_.own_summaries, buffers_.all_summaries, sizeof(kernels::RowSummary) * draw.rows);
  return buffers_.all_summaries;
}

kernels::Summarize Model::prepare_summary(const Partials& logits, const kernels::VocabularyPart& vocabulary,
                                          const Draw& draw) {
  if (draw.needs_cutoffs) {
    auto* whole = reinterpret_cast<float*>(buffers_.scratch);
    collective_.all_gather(logits.data, whole, sizeof(float) * draw.rows * logits.stride);
    backend_.find_cutoffs({whole, logits.stride, shape_.table_rows, shape_.vocab_size, draw.requests, draw.rows,
                           history(), buffers_.cutoffs});
  }
  return {logits,
          vocabulary,
          draw.requests,
          draw.rows,
          history(),
          buffers_.cutoffs,
          buffers_.slice_summaries,
          buffers_.own_summaries};
}

Partials Model::embed(const int* tokens, int rows) {
  return backend_.embed({shard_.embedding, shape_.first_token(), tokens, rows, buffers_.product});
}

void Model::embed_and_norm(const int* tokens, int rows, const float* norm_weight, HalfRows out) {
  collective_.add_norm({embed(tokens, rows), buffers_.residual, false, norm(norm_weight), rows, out});
}

Partials Model::linear(const kernels::Weights* weights, HalfRows x, int rows) {
  return backend_.linear({weights, x, rows, buffers_.product});
}

kernels::NormWeights Model::norm(const float* weight) const {
  return {weight, shape_.model.hidden_size, shape_.model.rms_epsilon};
}

}  // namespace tandem::worker
