#include <algorithm>
#include <array>
#include <utility>

#include "kernels/cpu/ops.hpp"
#include "kernels/dflash_math.hpp"

namespace tandem::kernels::cpu {
namespace {

constexpr int kDims = kDflashHeadDim;
constexpr int kPlaces = kMaxSelectorCandidates;

/// `read(row, values)` gives a row of the convolution's input.
template <typename Read>
void convolve(const Convolution& op, int side, int row, const Read& read, float* out) {
  std::fill_n(out, op.width, 0);
  float x[kMaxNormWidth];
  for (int tap = 0; tap < kDflashConvTaps && tap <= row % op.block_rows; ++tap) {
    const std::ptrdiff_t kernel = side * kDflashConvTaps + tap;
    const float* dynamic = op.kept_row(row) + kernel * op.groups();
    read(row - tap, x);
    for (int j = 0; j < op.width; ++j) out[j] += (op.base[kernel * op.width + j] + dynamic[j / op.group]) * x[j];
  }
}

void store_row(const StoreInRings& op, int row, SaturationCount& saturations) {
  const SequenceRows& sequence = op.batch.sequences[row / op.batch.width];
  if (row % op.batch.width >= sequence.rows) return;
  const int position = sequence.position + row % op.batch.width;
  float sines[kDims / 2];
  float cosines[kDims / 2];
  for (int i = 0; i < kDims / 2; ++i) {
    const float angle = std::numbers::pi_v<float> * half_turns(position, op.frequencies[i]);
    sines[i] = std::sin(angle);
    cosines[i] = std::cos(angle);
  }
  int column = 0;
  const auto next_head = [&](const float* norm, Half* out) {
    float x[kDims];
    read_columns(op.projected, row, std::exchange(column, column + kDims), kDims, x);
    if (norm != nullptr) normalize(x, kDims, norm, op.epsilon);
    for (int i = 0; norm != nullptr && i < kDims / 2; ++i) {
      const float first = std::exchange(x[i], x[i] * cosines[i] - x[i + kDims / 2] * sines[i]);
      x[i + kDims / 2] = x[i + kDims / 2] * cosines[i] + first * sines[i];
    }
    narrow(x, kDims, out, saturations);
  };

  for (int head = 0; head < op.query_heads; ++head) next_head(op.query_norm, op.queries.row(row) + column);
  const int place = position % op.rings.places();
  for (int layer = op.first_layer; layer < op.first_layer + op.layers; ++layer) {
    for (int i = 0; i < 2 * op.rings.kv_heads; ++i) {
      const bool is_key = i < op.rings.kv_heads;
      RingSpan& span = op.rings.ring(sequence.slot, layer, i % op.rings.kv_heads)[place / kRingSpanKeys];
      Half x[kDims];
      next_head(is_key ? op.key_norms + std::ptrdiff_t{layer} * kDims : nullptr, x);
      for (int dim = 0; dim < kDims; ++dim) {
        (is_key ? span.key(place % kRingSpanKeys, dim) : span.value(place % kRingSpanKeys, dim)) = x[dim];
      }
    }
  }
}

/// One query's running softmax.
struct Gathered {
  float query[kDims];
  float sums[kDims];
  float largest;
  float total;

  void add(const float* key, const float* value) {
    Vector products{};
    for (int i = 0; i < kDims; i += kLanes) products += vector_at(query + i) * vector_at(key + i);
    const float score = sum_lanes(products) / std::sqrt(float{kDims});
    if (score > largest) {
      const float decay = exponential(std::exchange(largest, score) - score);
      scale(sums, kDims, decay);
      total *= decay;
    }
    const float weight = exponential(score - largest);
    total += weight;
    for (int i = 0; i < kDims; ++i) sums[i] += weight * value[i];
  }
};

/// For all queries of a sequence that share a KV head.
TANDEM_VECTORIZED void attend_group(const AttendToRings& op, int sequence, int kv_head, Scratch& scratch,
                                    SaturationCount& saturations) {
  const SequenceRows& block = op.batch.sequences[sequence];
  const int group = op.query_heads / op.rings.kv_heads;
  const auto head_of = [&](HalfRows rows, int query) {
    return rows.row(sequence * op.batch.width + query / group) +
           std::ptrdiff_t{kDims} * (kv_head * group + query % group);
  };
  for (int query = 0; query < op.batch.width * group; ++query) std::fill_n(head_of(op.out, query), kDims, Half{});
  if (block.rows == 0) return;

  const int queries = block.rows * group;
  auto* gathered = scratch.take<Gathered>(queries);
  for (int query = 0; query < queries; ++query) {
    gathered[query] = {.query = {}, .sums = {}, .largest = -INFINITY, .total = 0};
    widen(head_of(op.queries, query), kDims, gathered[query].query);
  }
  const RingView view(op.rings, block);
  RingSpan* ring = op.rings.ring(block.slot, op.layer, kv_head);
  for (int place = 0; place < op.rings.places(); ++place) {
    float key[kDims];
    float value[kDims];
    bool is_read = false;
    for (int row = 0; row < block.rows; ++row) {
      if (!view.sees(row, place)) continue;
      for (int dim = 0; !is_read && dim < kDims; ++dim) {
        key[dim] = to_float(ring[place / kRingSpanKeys].key(place % kRingSpanKeys, dim));
        value[dim] = to_float(ring[place / kRingSpanKeys].value(place % kRingSpanKeys, dim));
      }
      is_read = true;
      for (int head = 0; head < group; ++head) gathered[row * group + head].add(key, value);
    }
  }
  for (int query = 0; query < queries; ++query) {
    scale(gathered[query].sums, kDims, 1 / gathered[query].total);
    narrow(gathered[query].sums, kDims, head_of(op.out, query), saturations);
  }
}

void merge_row(const MergeCandidates& op, int row) {
  int* tokens = op.out.tokens + std::ptrdiff_t{row} * kPlaces;
  float* logits = op.out.logits + std::ptrdiff_t{row} * kPlaces;
  std::fill_n(tokens, kPlaces, op.block_tokens[row]);
  std::fill_n(logits, kPlaces, -INFINITY);
  const int index = row % op.batch.width;
  if (index == 0 || index >= op.batch.sequences[row / op.batch.width].rows) return;
  if (!std::isfinite(log_sum_exp(op.summaries + row, op.ranks, op.batch.rows()))) {
    std::fill_n(tokens, kPlaces, 0);
    ++*op.failures;
    return;
  }
  Candidate all[kMaxRanks * kPlaces];
  const int total = op.ranks * op.count;
  for (int i = 0; i < total; ++i) all[i] = op.summaries[i / op.count * op.batch.rows() + row].candidates[i % op.count];
  for (int i = 0; i < total; ++i) {
    const int place = merged_place(all, total, i);
    if (place >= op.count || all[i].token == kNoToken) continue;
    tokens[place] = all[i].token;
    logits[place] = all[i].logit;
  }
}

void select_block(const SelectDrafts& op, int sequence) {
  int chosen = 0;
  for (int i = 1; i < op.batch.sequences[sequence].rows; ++i) {
    const int row = sequence * op.batch.width + i;
    const int* tokens = op.candidates.tokens + std::ptrdiff_t{row} * kPlaces;
    const RowRequest& request = op.requests[sequence * op.round_width + i - 1];
    const float* before = op.predecessors.row((row - 1) * kPlaces + chosen);
    std::array<float, kPlaces> scores{};
    std::array<float, kPlaces> drawn{};
    for (int place = 0; place < kPlaces; ++place) {
      const float* after = op.successors.row(row * kPlaces + place);
      float logit = op.candidates.logits[row * kPlaces + place];
      for (int r = 0; r < op.rank; ++r) logit += before[r] * op.hidden.at(row, r) * after[r];
      scores[place] = adjusted(logit, tokens[place], request, op.history);
    }
    for (int place = 0; place < kPlaces; ++place)
      drawn[place] = draft_score(scores.data(), place, tokens[place], request);
    chosen = static_cast<int>(std::ranges::max_element(drawn) - drawn.begin());
    op.round_tokens[sequence * op.round_width + i] = tokens[chosen];
  }
}

class CpuDflashOps final : public DflashOps {
 public:
  explicit CpuDflashOps(Context& context) : context_(context) {}

  void scale_rows(const ScaleRows& op) override {
    context_.pool.for_each_row(op.rows, [&](int row) {
      float values[kMaxNormWidth];
      read_columns(op.x, row, 0, op.width, values);
      scale(values, op.width, op.factor);
      narrow(values, op.width, op.out.row(row), context_.saturations);
    });
  }

  void convolve_input(const ConvolveInput& op) override {
    const Convolution& convolution = op.convolution;
    const auto read = [&](int row, float* x) { widen(op.x.row(row), convolution.width, x); };
    context_.pool.for_each_row(convolution.rows, [&](int row) {
      float values[kMaxNormWidth];
      read_columns(op.dynamic, row, 0, convolution.dynamic_width(), convolution.kept_row(row));
      convolve(convolution, 0, row, read, values);
      narrow(values, convolution.width, op.out.row(row), context_.saturations);
    });
  }

  void convolve_output(const ConvolveOutput& op) override {
    const int width = op.convolution.width;
    const auto read = [&](int row, float* x) { read_columns(op.update, row, 0, width, x); };
    context_.pool.for_each_row(op.convolution.rows, [&](int row) {
      float values[kMaxNormWidth];
      convolve(op.convolution, 1, row, read, values);
      float* residual = op.residual + std::ptrdiff_t{row} * width;
      for (int j = 0; j < width; ++j) values[j] = residual[j] += op.factor * values[j];
      normalize(values, width, op.norm.weight, op.norm.epsilon);
      narrow(values, width, op.out.row(row), context_.saturations);
    });
  }

  void store(const StoreInRings& op) override {
    context_.pool.for_each_row(op.batch.rows(), [&](int row) { store_row(op, row, context_.saturations); });
  }

  void attend(const AttendToRings& op) override {
    context_.pool.for_each(op.batch.count * op.rings.kv_heads, [&](int task, Scratch& scratch) {
      attend_group(op, task / op.rings.kv_heads, task % op.rings.kv_heads, scratch, context_.saturations);
    });
  }

  void merge_candidates(const MergeCandidates& op) override {
    for (int row = 0; row < op.batch.rows(); ++row) merge_row(op, row);
  }

  void select_drafts(const SelectDrafts& op) override {
    for (int sequence = 0; sequence < op.batch.count; ++sequence) select_block(op, sequence);
  }

 private:
  Context& context_;
};

}  // namespace

std::unique_ptr<DflashOps> make_dflash_ops(Context& context) { return std::make_unique<CpuDflashOps>(context); }

}  // namespace tandem::kernels::cpu
