// Flash attention. A task takes a run of tokens with the query heads of one KV head, and decodes each page once for
// all of them. A query's softmax advances page by page, whatever else is in the task.
#include <algorithm>
#include <cmath>

#include "kernels/cpu/kv_page.hpp"
#include "kernels/cpu/ops.hpp"
#include "kernels/cpu/products.hpp"

namespace tandem::kernels::cpu {
namespace {

constexpr int kTaskQueries = 96;             ///< With a decoded page, they fit a second-level cache of 512 KiB.
constexpr int kQueryStride = kHeadDim + 16;  ///< Keeps rows out of each other's cache sets.

struct Rotation {
  Rotation(const Attention& op, int row) {
    for (int i = 0; i < kRotaryPairs; ++i) {
      const double angle = rotary_position(op.batch, row, i) * double{op.rope.frequencies[i]};
      cosines[i] = op.rope.magnitude * static_cast<float>(std::cos(angle));
      sines[i] = op.rope.magnitude * static_cast<float>(std::sin(angle));
    }
  }

  void apply(float* head) const {
    for (int i = 0; i < kRotaryPairs; ++i) {
      const float first = head[i];
      const float second = head[i + kRotaryPairs];
      head[i] = first * cosines[i] - second * sines[i];
      head[i + kRotaryPairs] = second * cosines[i] + first * sines[i];
    }
  }

  float cosines[kRotaryPairs];
  float sines[kRotaryPairs];
};

/// Reads a query or a key, and brings it into the form in which they are multiplied.
TANDEM_VECTORIZED void read_head(const Attention& op, int row, int column, const float* norm, const Rotation& rotation,
                                 float* head) {
  read_columns(op.projected, row, column, kHeadDim, head);
  normalize(head, kHeadDim, norm, op.epsilon);
  rotation.apply(head);
  if (op.pages.type != KvType::kF16) hadamard(head);
}

/// Calls `function` with the page that holds an index.
template <typename Function>
void visit_page(const Attention& op, int slot, int kv_head, int index, const Function& function) {
  const std::ptrdiff_t page = op.pages.table[slot * op.pages.table_stride + index / kPageTokens];
  visit_head_page(op.pages, page * op.kv_heads + kv_head, function);
}

TANDEM_VECTORIZED void store_row(const Attention& op, int row, SaturationCount& saturations) {
  const SequenceRows& sequence = op.batch.sequences[row / op.batch.width];
  if (row % op.batch.width >= sequence.rows) return;
  const int position = sequence.position + row % op.batch.width;
  const Rotation rotation(op, row);
  for (int head = 0; head < op.kv_heads; ++head) {
    float key[kHeadDim];
    float value[kHeadDim];
    const int key_column = (2 * op.query_heads + head) * kHeadDim;
    read_head(op, row, key_column, op.key_norm, rotation, key);
    read_columns(op.projected, row, key_column + op.kv_heads * kHeadDim, kHeadDim, value);
    visit_page(op, sequence.slot, head, position,
               [&](auto& page) { page.store(position % kPageTokens, key, value, saturations); });
  }
}

/// Consecutive tokens of one sequence. Query `token * group + i` is head i of the group that reads `kv_head`.
struct Task {
  int slot;
  int kv_head;
  int group;
  int first_row;
  int first_position;
  int tokens;

  [[nodiscard]] int queries() const { return tokens * group; }
  [[nodiscard]] int row(int query) const { return first_row + query / group; }
  [[nodiscard]] int head(int query) const { return kv_head * group + query % group; }
};

/// The state of a task. `sums` and `totals` are weighted by exp(score - maximum).
struct Flash {
  DecodedPage page;
  float queries[kTaskQueries][kQueryStride];
  float sums[kTaskQueries][kQueryStride];
  float weights[kTaskQueries][kPageTokens];
  float maxima[kTaskQueries];
  float totals[kTaskQueries];

  void begin(const Attention& op, const Task& task) {
    for (int token = 0; token < task.tokens; ++token) {
      const Rotation rotation(op, task.first_row + token);
      for (int query = token * task.group; query < (token + 1) * task.group; ++query) {
        read_head(op, task.row(query), 2 * task.head(query) * kHeadDim, op.query_norm, rotation, queries[query]);
        scale(queries[query], kHeadDim, kInverseRootHeadDim);
        std::fill_n(sums[query], kHeadDim, 0.0F);
        maxima[query] = -INFINITY;
        totals[query] = 0;
      }
    }
  }

  /// Lets `count` queries see the page's tokens [first_key, end_key). No other value is touched, as it may be NaN.
  void attend(int first_query, int count, int first_key, int end_key) {
    if (first_key >= end_key) return;
    std::fill_n(weights[first_query], count * kPageTokens, 0.0F);
    add_panel_product({queries[first_query], kQueryStride}, {page.keys[0][0], kHeadDim * kPanelColumns},
                      {count, round_up(end_key, kPanelColumns), kHeadDim}, {weights[first_query], kPageTokens});
    for (int query = first_query; query < first_query + count; ++query) {
      std::fill(weights[query], weights[query] + first_key, -INFINITY);
      std::fill(weights[query] + end_key, weights[query] + kPageTokens, -INFINITY);
      weigh(query);
    }
    add_panel_product({weights[first_query] + first_key, kPageTokens},
                      {page.values[0][first_key], kPageTokens * kPanelColumns}, {count, kHeadDim, end_key - first_key},
                      {sums[first_query], kQueryStride});
  }

  /// Turns a query's scores into weights.
  void weigh(int query) {
    float* scores = weights[query];
    int larger = 0;
    for (int i = 0; i < kPageTokens; ++i) larger += scores[i] > maxima[query] ? 1 : 0;
    if (larger > 0) raise_maximum(query, *std::max_element(scores, scores + kPageTokens));

    const float maximum = maxima[query];
    for (int i = 0; i < kPageTokens; ++i) scores[i] = exponential(scores[i] - maximum);
    Vector total{};
    for (int i = 0; i < kPageTokens; i += kLanes) total += vector_at(scores + i);
    totals[query] += sum_lanes(total);
  }

  void raise_maximum(int query, float maximum) {
    const float factor = exponential(maxima[query] - maximum);
    scale(sums[query], kHeadDim, factor);
    totals[query] *= factor;
    maxima[query] = maximum;
  }

  void finish(const Attention& op, const Task& task, SaturationCount& saturations) {
    for (int query = 0; query < task.queries(); ++query) {
      float values[kHeadDim];
      read_columns(op.projected, task.row(query), (2 * task.head(query) + 1) * kHeadDim, kHeadDim, values);
      const float factor = totals[query] == 0 ? 0 : 1 / totals[query];  // A row before `first_key` sees no key.
      for (int i = 0; i < kHeadDim; ++i) values[i] = sums[query][i] * factor * sigmoid(values[i]);
      narrow(values, kHeadDim, op.out.row(task.row(query)) + task.head(query) * kHeadDim, saturations);
    }
  }
};

TANDEM_VECTORIZED void run_task(const Attention& op, const Task& task, Flash& flash, SaturationCount& saturations) {
  flash.begin(op, task);
  for (int start = 0; start < task.first_position + task.tokens; start += kPageTokens) {
    visit_page(op, task.slot, task.kv_head, start, [&](const auto& page) { page.decode(flash.page); });
    const int first_key = std::max(0, op.first_key - start);
    const int end_key = task.first_position + 1 - start;  // For the task's first token.
    if (end_key >= kPageTokens) {
      flash.attend(0, task.queries(), first_key, kPageTokens);
      continue;
    }
    for (int token = 0; token < task.tokens; ++token) {
      flash.attend(token * task.group, task.group, first_key, std::min(end_key + token, kPageTokens));
    }
  }
  flash.finish(op, task, saturations);
}

}  // namespace

void attention(const Attention& op, Context& context) {
  context.pool.for_each_row(op.batch.rows(), [&](int row) { store_row(op, row, context.saturations); });
  if (op.store_only) return;

  const int group = op.query_heads / op.kv_heads;
  const int task_tokens = kTaskQueries / group;
  const int runs = ceil_div(op.batch.width, task_tokens);
  context.pool.for_each(op.batch.count * op.kv_heads * runs, [&](int index, Scratch& scratch) {
    const int member = index / runs / op.kv_heads;
    const SequenceRows& sequence = op.batch.sequences[member];
    const int first = index % runs * task_tokens;
    const Task task{.slot = sequence.slot,
                    .kv_head = index / runs % op.kv_heads,
                    .group = group,
                    .first_row = member * op.batch.width + first,
                    .first_position = sequence.position + first,
                    .tokens = std::min(task_tokens, sequence.rows - first)};
    if (task.tokens > 0) run_task(op, task, *scratch.take<Flash>(), context.saturations);
  });
}

}  // namespace tandem::kernels::cpu
