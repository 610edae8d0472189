#include "kernels/bench/workload.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

namespace tandem::kernels::bench {
namespace {

constexpr float kEpsilon = 1e-6F;
constexpr float kNormDeviation = 0.1F;
constexpr float kRopeTheta = 1e7F;

std::vector<int> first_integers(int count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

Batch make_batch(Arena& arena, const Rows& rows) {
  std::vector<SequenceRows> sequences(rows.sequences);
  for (int slot = 0; slot < rows.sequences; ++slot) {
    sequences[slot] = {slot, rows.depth, rows.width, rows.prefill ? 0 : rows.width};
  }
  return {arena.upload(sequences), rows.sequences, rows.width, rows.prefill};
}

Linear make_linear(Arena& arena, const Weights& weights, int rows) {
  const std::size_t floats = weights.role == WeightRole::kTable ? std::size_t{1} * rows * product_stride(weights.rows)
                                                                : product_floats(weights.rows, rows);
  return {&weights, arena.random_rows(rows, weights.columns), rows, arena.zeros<float>(floats)};
}

class Product final : public Workload {
 public:
  Product(Card& card, const MatrixShape& shape, const std::vector<BlockType>& types)
      : card_(card), shape_(shape), arena_(card) {
    const WeightSource source = random_matrix(shape, types);
    weight_bytes_ = card.backend().weight_bytes(source);
    for (int i = 0; i < card.cold_copies(weight_bytes_); ++i) copies_.push_back(card.backend().load(source));
    for (int i = 0; i < card.cold_copies(sizeof(Half) * values()); ++i) {
      half_copies_.push_back(arena_.random<Half>(values(), kWeightDeviation));
    }
  }

  [[nodiscard]] bool rounds_only() const override { return shape_.role == WeightRole::kTable; }

  Measurement measure(const Rows& rows) override {
    Arena arena(card_);
    const bool gated = shape_.role == WeightRole::kGated;
    Linear op = make_linear(arena, *copies_.front(), rows.count());
    const HalfRows gated_out = gated ? arena.random_rows(op.rows, shape_.outputs / 2) : HalfRows{};
    const auto ours = [&](int copy) {
      op.weights = copies_[copy].get();
      if (gated) return card_.backend().gated_linear({op, gated_out});
      card_.backend().linear(op);
    };
    const auto cublas = [&](int copy) {
      const int stride = product_stride(shape_.outputs);
      card_.cublas().multiply({half_copies_[copy], stride, shape_.columns, op.x, op.rows, op.scratch, stride});
    };
    const std::size_t out_bytes = gated ? sizeof(Half) * shape_.outputs / 2 : sizeof(float) * shape_.outputs;
    return {card_.time(static_cast<int>(copies_.size()), ours),
            static_cast<double>(weight_bytes_ + op.rows * (sizeof(Half) * shape_.columns + out_bytes)),
            2.0 * op.rows * shape_.outputs * shape_.columns, card_.time(static_cast<int>(half_copies_.size()), cublas)};
  }

 private:
  [[nodiscard]] std::size_t values() const { return std::size_t{1} * product_stride(shape_.outputs) * shape_.columns; }

  Card& card_;
  MatrixShape shape_;
  std::size_t weight_bytes_ = 0;
  std::vector<std::unique_ptr<Weights>> copies_;
  Arena arena_;
  std::vector<const Half*> half_copies_;
};

/// An op whose input is the result of a product.
class AfterProduct : public Workload {
 public:
  AfterProduct(Card& card, const Geometry& model, const MatrixShape& shape)
      : card(card), model(model), weights_(card.backend().load(random_matrix(shape, {BlockType::kQ4_K}))) {}

 protected:
  Partials product(Arena& arena, int rows) const { return card.backend().linear(make_linear(arena, *weights_, rows)); }

  /// Of the product's planes, and of the op's FP16 output.
  [[nodiscard]] double activation_bytes(const Partials& in, const HalfRows& out, int rows) const {
    return static_cast<double>(rows * (sizeof(float) * in.planes * weights_->rows + sizeof(Half) * out.stride));
  }

  Card& card;
  const Geometry model;

 private:
  std::unique_ptr<Weights> weights_;
};

class AddNormWorkload final : public AfterProduct {
 public:
  AddNormWorkload(Card& card, const Geometry& model) : AfterProduct(card, model, model.down()) {}

  Measurement measure(const Rows& rows) override {
    Arena arena(card);
    const std::size_t values = std::size_t{1} * rows.count() * Geometry::kHidden;
    const AddNorm op{.update = product(arena, rows.count()),
                     .residual = arena.random<float>(values),
                     .norm = {arena.random<float>(Geometry::kHidden, kNormDeviation), Geometry::kHidden, kEpsilon},
                     .rows = rows.count(),
                     .out = arena.random_rows(rows.count(), Geometry::kHidden)};
    return {card.time(1, [&](int) { card.backend().add_norm(op); }),
            activation_bytes(op.update, op.out, op.rows) + static_cast<double>(2 * sizeof(float) * values)};
  }
};

class GdnWorkload final : public AfterProduct {
 public:
  GdnWorkload(Card& card, const Geometry& model) : AfterProduct(card, model, model.gdn_in()) {}

  Measurement measure(const Rows& rows) override {
    Arena arena(card);
    const std::size_t heads = std::size_t{1} * rows.sequences * model.value_heads;
    const int copies = card.cold_copies(sizeof(GdnHeadState) * heads);
    const int log_rows = rows.prefill ? 1 : rows.width;
    const Gdn first{.projected = product(arena, rows.count()),
                    .key_heads = model.key_heads,
                    .value_heads = model.value_heads,
                    .weights = random_weights(arena),
                    .epsilon = kEpsilon,
                    .states = arena.random<GdnHeadState, float>(copies * heads),
                    .logs = arena.random<GdnLogRow, float>(copies * heads * log_rows),
                    .slot_stride = model.value_heads,
                    .log_rows = log_rows,
                    .batch = make_batch(arena, rows),
                    .scratch = arena.zeros<float>(gdn_scratch_floats(model.key_heads, model.value_heads, rows.count())),
                    .out = arena.random_rows(rows.count(), model.value_heads * kGdnHeadDim)};
    const auto call = [&](int copy) {
      Gdn op = first;
      op.states += copy * heads;
      op.logs += copy * heads * log_rows;
      card.backend().gdn(op);
    };
    return {card.time(copies, call), activation_bytes(first.projected, first.out, rows.count()) +
                                         static_cast<double>(2 * sizeof(GdnHeadState) * heads)};
  }

 private:
  GdnWeights random_weights(Arena& arena) const {
    const int channels = (2 * model.key_heads + model.value_heads) * kGdnHeadDim;
    return {arena.random<float>(std::size_t{kConvTaps} * channels, 0.5F), arena.random<float>(model.value_heads),
            arena.random<float>(model.value_heads), arena.random<float>(kGdnHeadDim),
            arena.upload(first_integers(model.value_heads))};
  }
};

class AttentionWorkload final : public AfterProduct {
 public:
  AttentionWorkload(Card& card, const Geometry& model, KvType type)
      : AfterProduct(card, model, model.attention_in()), type_(type) {}

  Measurement measure(const Rows& rows) override {
    Arena arena(card);
    const int sequence_pages = ceil_div(rows.depth + rows.width, kPageTokens);
    const int pages = rows.sequences * sequence_pages;
    const std::size_t kv_bytes = std::size_t{1} * pages * model.kv_heads * head_page_bytes(type_);
    const int copies = card.cold_copies(kv_bytes);
    // Read as quantized pages, small FP16 values are random codes and finite scales, wherever the backend puts those.
    auto* kv = arena.random<std::byte, Half>(copies * kv_bytes, type_ == KvType::kF16 ? 1.0F : 0.02F);
    const std::size_t scratch_bytes = card.backend().attention_scratch_bytes(model.query_heads, model.kv_heads,
                                                                             std::max(rows.count(), kMaxRoundRows));
    Attention op{.projected = product(arena, rows.count()),
                 .query_heads = model.query_heads,
                 .kv_heads = model.kv_heads,
                 .query_norm = arena.random<float>(kHeadDim, kNormDeviation),
                 .key_norm = arena.random<float>(kHeadDim, kNormDeviation),
                 .epsilon = kEpsilon,
                 .rope = plain_rope(kRopeTheta),
                 .pages = {type_, kv, arena.upload(first_integers(pages)), sequence_pages},
                 .batch = make_batch(arena, rows),
                 .scratch = arena.zeros<std::byte>(scratch_bytes),
                 .out = arena.random_rows(rows.count(), model.query_heads * kHeadDim),
                 .prefill_position = rows.prefill ? rows.depth : -1};
    const auto call = [&](int copy) {
      op.pages.data = kv + copy * kv_bytes;
      card.backend().attention(op);
    };
    const double mean_keys = rows.depth + (rows.width + 1) / 2.0;
    return {card.time(copies, call),
            activation_bytes(op.projected, op.out, rows.count()) + static_cast<double>(kv_bytes),
            4 * mean_keys * rows.count() * model.query_heads * kHeadDim};
  }

 private:
  KvType type_;
};

class Sampling final : public Workload {
 public:
  Sampling(Card& card, const Geometry& model, int top_k) : card_(card), tokens_(model.vocabulary), top_k_(top_k) {}

  [[nodiscard]] bool rounds_only() const override { return true; }

  Measurement measure(const Rows& rows) override {
    Arena arena(card_);
    const int count = rows.count();
    const std::size_t logits = std::size_t{1} * count * tokens_;
    const RowRequest request{.settings = {.top_k = top_k_, .top_p = 0.95F}, .active = true};
    const Summarize summarize{.logits = {arena.random<float>(logits, 3), tokens_},
                              .vocabulary = {tokens_},
                              .requests = arena.upload(std::vector(count, request)),
                              .rows = count,
                              .history = {arena.zeros<int>(tokens_), tokens_},
                              .cutoffs = arena.zeros<float>(count),
                              .scratch = arena.zeros<RowSummary>(std::size_t{kMaxSummarySlices} * count),
                              .summaries = arena.zeros<RowSummary>(count)};
    const Pick pick{summarize.summaries,    1, summarize.requests, count, arena.zeros<RowSample>(count),
                    arena.zeros<int>(count)};
    const auto call = [&](int) { card_.backend().sample(summarize, pick); };
    return {card_.time(1, call), static_cast<double>(sizeof(float) * logits)};
  }

 private:
  Card& card_;
  int tokens_;
  int top_k_;
};

}  // namespace

std::unique_ptr<Workload> make_product(Card& card, const MatrixShape& shape, const std::vector<BlockType>& types) {
  return std::make_unique<Product>(card, shape, types);
}

std::unique_ptr<Workload> make_add_norm(Card& card, const Geometry& model) {
  return std::make_unique<AddNormWorkload>(card, model);
}

std::unique_ptr<Workload> make_gdn(Card& card, const Geometry& model) {
  return std::make_unique<GdnWorkload>(card, model);
}

std::unique_ptr<Workload> make_attention(Card& card, const Geometry& model, KvType type) {
  return std::make_unique<AttentionWorkload>(card, model, type);
}

std::unique_ptr<Workload> make_sampling(Card& card, const Geometry& model, int top_k) {
  return std::make_unique<Sampling>(card, model, top_k);
}

}  // namespace tandem::kernels::bench
