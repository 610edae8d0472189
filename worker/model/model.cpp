#include "worker/model/model.hpp"

namespace tandem::worker {

using kernels::Batch;
using kernels::HalfRows;
using kernels::Partials;

Model::Model(kernels::Backend& backend, Collective& collective, const ShardShape& shape, const Shard& shard,
             const Buffers& buffers)
    : backend_(backend), collective_(collective), shape_(shape), shard_(shard), buffers_(buffers) {}

/// `update` is always this rank's part of what joins the residual next; the first one starts it.
HalfRows Model::run_layers(const Decoder& decoder, Partials update, const Pass& pass) {
  const int rows = pass.batch.rows();
  const HalfRows normed = buffers_.normed;
  bool started = false;
  const auto all_reduce_and_norm = [&](const float* weight) {
    collective_.add_norm({update, buffers_.residual, started, norm(weight), rows, normed});
    started = true;
  };

  for (const Layer& layer : decoder.layers) {
    all_reduce_and_norm(layer.input_norm);
    const Partials projected = linear(layer.mixer_in, normed, rows, layer.mixer_out);
    std::visit([&](const auto& mixer) { mix(mixer, layer.state_index, projected, pass); }, layer.mixer);
    update = linear(layer.mixer_out, buffers_.inner, rows, layer.gate_up);

    all_reduce_and_norm(layer.mlp_norm);
    backend_.gated_linear({{layer.gate_up, normed, rows, buffers_.product, layer.down}, buffers_.inner});
    const kernels::Weights* next = &layer == &decoder.layers.back() ? nullptr : (&layer + 1)->mixer_in;
    update = linear(layer.down, buffers_.inner, rows, next);
  }
  all_reduce_and_norm(decoder.final_norm);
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
                      .out = buffers_.inner});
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

void Model::sample(const Head& head, const Draw& draw) {
  StepRows& step = buffers_.step->rows;
  const kernels::History history{.counts = buffers_.token_counts,
                                 .counts_stride = buffers_.vocab_rows,
                                 .tokens = step.tokens.data(),
                                 .biases = buffers_.biases,
                                 .masks = buffers_.masks,
                                 .mask_stride = buffers_.mask_words};
  const Partials logits = linear(head.table, draw.hidden, draw.rows);
  if (draw.needs_cutoffs) {
    auto* whole = reinterpret_cast<float*>(buffers_.scratch);
    collective_.all_gather(logits.data, whole, sizeof(float) * draw.rows * logits.stride);
    backend_.find_cutoffs({whole, logits.stride, shape_.table_rows, shape_.vocab_size, draw.requests, draw.rows,
                           history, buffers_.cutoffs});
  }
  backend_.summarize({logits, head.vocabulary, draw.requests, draw.rows, history, buffers_.cutoffs,
                      buffers_.slice_summaries, buffers_.own_summaries});
  collective_.all_gather(buffers_.own_summaries, buffers_.all_summaries, sizeof(kernels::RowSummary) * draw.rows);
  backend_.pick({buffers_.all_summaries, shape_.ranks, draw.requests, draw.rows, step.samples.data(), draw.tokens,
                 step.tokens.data()});
}

Partials Model::embed(const int* tokens, int rows) {
  return backend_.embed({shard_.embedding, shape_.first_token(), tokens, rows, buffers_.product});
}

void Model::embed_and_norm(const int* tokens, int rows, const float* norm_weight, HalfRows out) {
  collective_.add_norm({embed(tokens, rows), buffers_.residual, false, norm(norm_weight), rows, out});
}

Partials Model::linear(const kernels::Weights* weights, HalfRows x, int rows, const kernels::Weights* next) {
  return backend_.linear({weights, x, rows, buffers_.product, next});
}

kernels::NormWeights Model::norm(const float* weight) const {
  return {weight, shape_.model.hidden_size, shape_.model.rms_epsilon};
}

}  // namespace tandem::worker
