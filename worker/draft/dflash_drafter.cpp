#include "worker/draft/dflash_drafter.hpp"

#include <algorithm>
#include <utility>

#include "worker/cache/hash.hpp"

namespace tandem::worker {
namespace {

using kernels::Batch;
using kernels::HalfRows;
using kernels::Partials;

constexpr std::uint64_t kMostSmallParameters = 100'000'000;
/// Raise it with any change to the layout or the meaning of the rings. Those in older cache files are then ignored.
constexpr std::uint64_t kRingVersion = 1;

/// Training moves every norm, so those tell drafters apart, whatever the format and the quantization.
std::uint64_t identify(const DflashFile& file) {
  const DflashConfig& config = file.config();
  std::uint64_t hash = hash_items(std::array{config.layers, config.kv_heads, config.window}, kRingVersion);
  hash = hash_items(config.taps, hash);
  for (const auto& [name, shape] : file.tensors()) {
    if (name.ends_with("norm")) hash = hash_items(file.values(name), hash);
  }
  return hash;
}

}  // namespace

DflashDrafter::DflashDrafter(kernels::Backend& backend, std::unique_ptr<DflashFile> file,
                             const proto::DrafterSpec& spec, int rank, int ranks)
    : ops_(backend.make_dflash_ops()),
      file_(std::move(file)),
      shape_(file_->config(), rank, ranks),
      vocabulary_(spec.vocabulary),
      is_small_(file_->parameters() <= kMostSmallParameters),
      as_stored_(spec.as_stored || is_small_),
      identity_(identify(*file_)),
      rings_{.layers = shape_.config.layers, .kv_heads = shape_.kv_heads, .window = shape_.config.window} {}

void DflashDrafter::load(ShardLoader& loader) {
  weights_ = load_dflash(loader, *file_, shape_, as_stored_);
  head_.load(loader, vocabulary_, /*as_stored=*/is_small_);
  store_ = loader.release();
}

void DflashDrafter::lay_out(Arena& arena, const Capacity& capacity) {
  constexpr std::size_t kRows = kMaxRoundRows;
  constexpr std::size_t kPlaces = kRows * kMaxSelectorCandidates;
  const int width = shape_.config.hidden_size;
  const int query_width = shape_.query_heads * kDflashHeadDim;
  rings_.data = arena.take<std::byte>(capacity.slots, rings_.slot_bytes());
  taps_ = arena.take_rows(kMaxRoundRows + rings_.window, shape_.tap_columns);
  plan_ = arena.take<Plan>(1);
  convolved_ = arena.take_rows(kRows, width);
  dynamic_ = arena.take<float>(kRows, shape_.dynamic_width());
  queries_ = arena.take_rows(kRows, query_width);
  span_results_ = arena.take<kernels::SpanResult>(kRows * shape_.query_heads, rings_.spans());
  inner_ = arena.take_rows(kRows, std::max(query_width, shape_.mlp_size));
  summed_ = arena.take<float>(kRows, width);
  candidates_ = {arena.take<int>(kPlaces), arena.take<float>(kPlaces)};
  predecessors_ = arena.take<float>(kPlaces, kMaxSelectorRank);
  successors_ = arena.take<float>(kPlaces, kMaxSelectorRank);
  head_.lay_out(arena);
}

kernels::NormWeights DflashDrafter::norm(const float* weight) const {
  return {weight, shape_.config.hidden_size, shape_.config.rms_epsilon};
}

/// The exchange always norms its sum as well. That is of no use here, and goes where it does no harm.
Partials DflashDrafter::sum_over_ranks(const DraftContext& context, const Partials& rows, int count) const {
  if (shape_.ranks == 1) return rows;
  context.collective.add_norm({rows, summed_, false, norm(weights_.final_norm), count, convolved_});
  return {summed_, shape_.config.hidden_size};
}

// ---- The context ----

void DflashDrafter::start_rings(const DraftContext& context, int slot_index, int position) const {
  const kernels::RingHeader header{identity_, position};
  context.backend.upload(rings_.header(slot_index), &header,
                         offsetof(kernels::RingHeader, first_position) + sizeof(int));
}

/// A checkpoint from the disk may have been taken without this drafter. Its context then starts here.
void DflashDrafter::resume(const DraftContext& context, int slot_index, int /*next_token*/) {
  kernels::RingHeader header{};
  context.backend.download(&header, rings_.header(slot_index), sizeof(header));
  if (header.owner == identity_) return;
  context.backend.zero(rings_.header(slot_index), rings_.slot_bytes());
  start_rings(context, slot_index, context.slots[slot_index].length);
}

int DflashDrafter::first_needed_row(const proto::Prefill& chunk) const {
  const int rows = static_cast<int>(chunk.tokens.size());
  return rows - std::clamp(rings_.window - 1 - chunk.tokens_to_stop, 0, rows);
}

void DflashDrafter::read_layer(const DraftContext& context, const LayerInput& input, const proto::Prefill* chunk) {
  const std::vector<int>& tapped = shape_.config.taps;
  if (std::ranges::count(tapped, input.layer - 1) == 0) return;
  const int width = shape_.config.hidden_size;
  const int needed = chunk != nullptr ? first_needed_row(*chunk) : 0;
  const HalfRows out = taps_.from_row(chunk != nullptr ? kMaxRoundRows : 0);
  const int end = input.first_row + input.rows;
  const int step = input.is_scattered ? kMaxRoundRows : input.rows;
  for (int row = std::max(needed, input.first_row); row < end; row += step) {
    const int rows = std::min(step, end - row);
    Partials residual{input.residual + std::ptrdiff_t{row - input.first_row} * width, width};
    if (input.is_scattered) residual = sum_over_ranks(context, residual, rows);
    for (int tap = 0; tap < std::ssize(tapped); ++tap) {
      // Among this rank's columns: where the tap would start, and the part of it that is there.
      const int start = tap * width - shape_.first_tap_column;
      const int first = std::max(start, 0);
      const int columns = std::min(start + width, shape_.tap_columns) - first;
      if (tapped[tap] != input.layer - 1 || columns <= 0) continue;
      ops_->scale_rows({{residual.data + (first - start), width},
                        rows,
                        columns,
                        kTapScale,
                        out.from_row(row - needed).from_column(first)});
    }
  }
}

kernels::StoreInRings DflashDrafter::ring_store(const Partials& projected, const Batch& batch, int first_layer,
                                                int layers) const {
  return {projected,           batch, rings_, first_layer, layers, weights_.key_norms, shape_.config.rms_epsilon,
          weights_.frequencies};
}

/// The model is done with its residual and its normed rows from `first_row` on.
void DflashDrafter::store_context(const DraftContext& context, HalfRows taps, const Batch& batch, int first_row) const {
  const Buffers& buffers = context.buffers;
  kernels::AddNorm join{
      .update = context.backend.linear({weights_.fc, taps, batch.rows(), buffers.product, weights_.context_keys}),
      .residual = buffers.residual + std::ptrdiff_t{first_row} * shape_.config.hidden_size,
      .accumulate = false,
      .norm = norm(weights_.context_norm),
      .rows = batch.rows(),
      .out = buffers.normed.from_row(first_row)};
  join.norm.epsilon *= kTapScale * kTapScale;
  context.collective.add_norm(join);
  ops_->store(ring_store(context.model.linear(weights_.context_keys, join.out, batch.rows()), batch, 0, rings_.layers));
}

void DflashDrafter::read_chunk(const DraftContext& context, const proto::Prefill& chunk, HalfRows /*hidden*/) {
  const int skipped = first_needed_row(chunk);
  const kernels::SequenceRows rows{chunk.slot, chunk.position + skipped,
                                   static_cast<int>(chunk.tokens.size()) - skipped};
  if (skipped > 0 || chunk.position == 0) start_rings(context, chunk.slot, rows.position);
  if (rows.rows == 0) return;
  context.backend.upload(plan_->verified.data(), &rows, sizeof(rows));
  store_context(context, taps_.from_row(kMaxRoundRows), {plan_->verified.data(), 1, rows.rows}, kMaxRoundRows);
}

void DflashDrafter::read_round(const DraftContext& context, const RoundShape& shape) {
  context.graphs.run(GraphOwner::kDrafter, {shape.sequences, shape.width},
                     [&] { store_context(context, taps_, {plan_->verified.data(), shape.sequences, shape.width}, 0); });
}

// ---- The block ----

void DflashDrafter::plan_round(const DraftContext& context, const proto::Round& round, const RoundShape& shape,
                               const Step& step) {
  head_.plan_round(context, round);
  const int width = shape.drafts + 1;
  Plan plan{};
  plan.block_tokens.fill(shape_.config.mask_token);
  for (int i = 0; i < shape.sequences; ++i) {
    const proto::RoundEntry& entry = round.entries[i];
    plan.verified[i] = {entry.slot, entry.position, entry.rows()};
    plan.blocks[i] = {entry.slot, entry.position, entry.draft_count > 0 ? entry.draft_count + 1 : 0};
    plan.block_tokens[i * width] = entry.anchor;
    // A short list is sorted by the logits after penalties and bias. Its penalties cannot count the drafts before it.
    kernels::RowRequest request = step.requests[i * shape.width];
    request.settings.temperature = 1;
    request.settings.top_k = shape_.config.candidates;
    request.top_logprobs = 0;
    request.masked = false;
    std::fill_n(plan.short_lists.begin() + (i * width + 1), entry.draft_count, request);
  }
  context.backend.upload(plan_, &plan,
                         offsetof(Plan, short_lists) + sizeof(kernels::RowRequest) * shape.sequences * width);
}

void DflashDrafter::draft(const DraftContext& context, const RoundShape& shape) {
  if (shape.drafts == 0) return;
  const Batch batch{plan_->blocks.data(), shape.sequences, shape.drafts + 1};
  context.collective.add_norm({context.model.embed(plan_->block_tokens.data(), batch.rows()), context.buffers.residual,
                               false, norm(weights_.layers.front().attention.norm), batch.rows(),
                               context.buffers.normed});
  for (int layer = 0; layer < shape_.config.layers; ++layer) {
    attend(context, batch, layer);
    feed_forward(context, batch, layer);
  }
  select_drafts(context, batch, shape.width);
}

kernels::Convolution DflashDrafter::begin_sublayer(const DraftContext& context, const Batch& batch,
                                                   const DflashSublayer& weights) const {
  const Buffers& buffers = context.buffers;
  const kernels::Convolution convolution{
      weights.base_kernel, shape_.config.hidden_size, shape_.config.conv_group, batch.rows(), batch.width, dynamic_};
  const Partials dynamic =
      context.backend.linear({weights.dynamic_kernel, buffers.normed, batch.rows(), buffers.product, weights.in});
  ops_->convolve_input({convolution, dynamic, buffers.normed, convolved_});
  return convolution;
}

void DflashDrafter::end_sublayer(const DraftContext& context, const kernels::Convolution& convolution,
                                 const DflashSublayer& weights, const DflashSublayer& next) const {
  const Buffers& buffers = context.buffers;
  const Partials update =
      context.backend.linear({weights.out, inner_, convolution.rows, buffers.product, next.dynamic_kernel});
  ops_->convolve_output({convolution, sum_over_ranks(context, update, convolution.rows), 1 / kOutputScale,
                         buffers.residual, norm(next.norm), buffers.normed});
}

void DflashDrafter::attend(const DraftContext& context, const Batch& batch, int layer) const {
  const DflashLayer& weights = weights_.layers[layer];
  const kernels::Convolution convolution = begin_sublayer(context, batch, weights.attention);
  const Partials projected = context.backend.linear(
      {weights.attention.in, convolved_, batch.rows(), context.buffers.product, weights.attention.out});
  kernels::StoreInRings store = ring_store(projected, batch, layer, 1);
  store.query_heads = shape_.query_heads;
  store.query_norm = weights.query_norm;
  store.queries = queries_;
  ops_->store(store);
  ops_->attend({queries_, shape_.query_heads, batch, rings_, layer, span_results_, inner_});
  end_sublayer(context, convolution, weights.attention, weights.mlp);
}

void DflashDrafter::feed_forward(const DraftContext& context, const Batch& batch, int layer) const {
  const DflashSublayer& weights = weights_.layers[layer].mlp;
  const kernels::Convolution convolution = begin_sublayer(context, batch, weights);
  context.backend.gated_linear({{weights.in, convolved_, batch.rows(), context.buffers.product, weights.out}, inner_});
  const bool is_last = layer + 1 == shape_.config.layers;
  end_sublayer(context, convolution, weights,
               is_last ? DflashSublayer{.norm = weights_.final_norm} : weights_.layers[layer + 1].attention);
}

void DflashDrafter::select_drafts(const DraftContext& context, const Batch& batch, int round_width) const {
  const Buffers& buffers = context.buffers;
  StepRows& round = buffers.step->rows;
  const int rows = batch.rows();
  const kernels::RowSummary* summaries =
      context.model.summarize(head_.logits(context, buffers.normed, rows), head_.vocabulary(),
                              {buffers.normed, rows, plan_->short_lists.data()});
  ops_->merge_candidates({summaries, shape_.ranks, shape_.config.candidates, batch, plan_->block_tokens.data(),
                          candidates_, &round.failed_drafts});
  const auto look_up = [&](const kernels::Weights* codebook, float* out) {
    return context.backend.embed({codebook, 0, candidates_.tokens, rows * kMaxSelectorCandidates, out});
  };
  ops_->select_drafts({.candidates = candidates_,
                       .hidden = context.model.linear(weights_.selector, buffers.normed, rows),
                       .rank = shape_.config.selector_rank,
                       .predecessors = look_up(weights_.predecessors, predecessors_),
                       .successors = look_up(weights_.successors, successors_),
                       .batch = batch,
                       .requests = buffers.step->requests.data(),
                       .round_width = round_width,
                       .history = context.model.history(),
                       .round_tokens = round.tokens.data()});
}

}  // namespace tandem::worker
