// A span holds its keys as [patch][dimension], then its values as [dimension][patch].
#include <limits>

#include "kernels/cpu/ops.hpp"
#include "kernels/cpu/products.hpp"
#include "kernels/vision_math.hpp"

namespace tandem::kernels::cpu {
namespace {

constexpr int kDims = kMaxVisionHeadDim;
constexpr int kTaskQueries = 96;

/// The running softmax of one head, for a task's queries.
struct Softmax {
  float queries[kTaskQueries][kDims];
  float sums[kTaskQueries][kDims];
  float largest[kTaskQueries];
  float total[kTaskQueries];

  float span[kSpanValues];
  float weights[kTaskQueries][kSpanPatches];
  float span_sums[kTaskQueries][kDims];
};

TANDEM_VECTORIZED void widen_values(const Half* values, int count, float* out) { widen(values, count, out); }

/// Turns a query's scores for a span of `keys` keys into weights, and brings its sums to their scale.
TANDEM_VECTORIZED void weigh(Softmax& softmax, int query, int keys) {
  float* weights = softmax.weights[query];
  const float largest = std::max(softmax.largest[query], *std::max_element(weights, weights + keys));
  for (int key = 0; key < kSpanPatches; ++key) weights[key] = key < keys ? exponential(weights[key] - largest) : 0;
  Vector total{};
  for (int key = 0; key < kSpanPatches; key += kLanes) total += vector_at(weights + key);
  const float decay = exponential(softmax.largest[query] - largest);
  scale(softmax.sums[query], kDims, decay);
  softmax.total[query] = softmax.total[query] * decay + sum_lanes(total);
  softmax.largest[query] = largest;
}

void read_span(Softmax& softmax, int queries, const Half* span, int keys) {
  widen_values(span, kSpanValues, softmax.span);
  dot_rows({softmax.queries[0], kDims}, {softmax.span, kDims}, {queries, kSpanPatches, kDims},
           {softmax.weights[0], kSpanPatches});
  for (int query = 0; query < queries; ++query) weigh(softmax, query, keys);
  dot_rows({softmax.weights[0], kSpanPatches}, {softmax.span + kSpanValues / 2, kSpanPatches},
           {queries, kDims, kSpanPatches}, {softmax.span_sums[0], kDims});
  for (int query = 0; query < queries; ++query) {
    for (int dim = 0; dim < kDims; ++dim) softmax.sums[query][dim] += softmax.span_sums[query][dim];
  }
}

Half* span_at(const PatchMemory& memory, const PatchRun& run, int head, int patch) {
  return memory.data + patch_memory_values(head, run.patches()) + patch_memory_values(1, patch);
}

class CpuVisionOps final : public VisionOps {
 public:
  explicit CpuVisionOps(Context& context) : context_(context) {}

  void cut_patches(const CutPatches& op) override {
    write_rows(op.out, op.run.count, kPatchValues, [&](int row, float* values) {
      const PatchPlace place = place_of(op.run, row);
      for (int column = 0; column < kPatchValues; ++column) values[column] = patch_value(op, place, column);
    });
  }

  void multiply(const DenseProduct& op) override {
    constexpr int kTaskOutputs = 32;
    constexpr int kCachedRows = 12;
    const std::ptrdiff_t depth = op.columns;
    float* x = context_.shared.take<float>(op.rows * depth);
    context_.pool.for_each_row(op.rows, [&](int row) { widen_values(op.x.row(row), op.columns, x + row * depth); });
    context_.pool.for_each(ceil_div(op.outputs, kTaskOutputs), [&](int task, Scratch& scratch) {
      const int first = task * kTaskOutputs;
      const int outputs = std::min(kTaskOutputs, op.outputs - first);
      float* matrix = scratch.take<float>(outputs * depth);
      widen_values(op.matrix + first * depth, outputs * op.columns, matrix);
      for (int row = 0; row < op.rows; row += kCachedRows) {
        dot_rows({x + row * depth, depth}, {matrix, depth}, {std::min(kCachedRows, op.rows - row), outputs, op.columns},
                 Strided<float>{op.out, op.outputs}.from(row, first));
      }
    });
  }

  void add_positions(const AddPositions& op) override {
    context_.pool.for_each_row(op.run.count, [&](int row) {
      const PatchPlace place = place_of(op.run, row);
      float* x = op.x + std::ptrdiff_t{row} * op.width;
      for (int column = 0; column < op.width; ++column) x[column] += position_value(op, place, column);
    });
  }

  void add_bias(const AddBias& op) override {
    context_.pool.for_each_row(op.rows, [&](int row) {
      for (int i = 0; i < op.width; ++i) op.x[std::ptrdiff_t{row} * op.width + i] += op.bias[i];
    });
  }

  void layer_norm(const LayerNorm& op) override {
    write_rows(op.out, op.rows, op.width, [&](int row, float* values) {
      const float* x = op.x + std::ptrdiff_t{row} * op.width;
      Vector sums{};
      for (int i = 0; i < op.width; i += kLanes) sums += vector_at(x + i);
      const float mean = sum_lanes(sums) / static_cast<float>(op.width);
      for (int i = 0; i < op.width; ++i) values[i] = x[i] - mean;
      const float factor = inverse_rms(values, op.width, op.epsilon);
      for (int i = 0; i < op.width; ++i) values[i] = values[i] * factor * op.weight[i] + op.bias[i];
    });
  }

  void gelu(const Gelu& op) override {
    write_rows(op.out, op.rows, op.x.width, [&](int row, float* values) {
      const int width = op.x.width;
      for (int i = 0; i < width; ++i) values[i] = op.x.at(row, i);
      if (op.form == GeluForm::kTanh) {
        for (int i = 0; i < width; ++i) values[i] *= sigmoid(gelu_logit(values[i]));
      } else {
        for (int i = 0; i < width; ++i) values[i] = erf_gelu(values[i]);
      }
    });
  }

  void store_patches(const StorePatches& op) override {
    const int heads = op.memory.heads;
    const int head_dim = op.memory.head_dim;
    context_.pool.for_each(heads * ceil_div(op.run.count, kSpanPatches), [&](int task, Scratch& scratch) {
      const int head = task % heads;
      const int first = task / heads * kSpanPatches;
      float* span = scratch.take<float>(kSpanValues);
      std::fill_n(span, kSpanValues, 0.0F);
      for (int key = 0; key < std::min(kSpanPatches, op.run.count - first); ++key) {
        const PatchPlace place = place_of(op.run, first + key);
        for (int dim = 0; dim < head_dim; ++dim) {
          span[key * kDims + dim] = turned_value(op.x, first + key, place, head, head_dim, dim);
          span[(kDims + dim) * kSpanPatches + key] = op.x.at(first + key, (heads + head) * head_dim + dim);
        }
      }
      narrow(span, kSpanValues, span_at(op.memory, op.run, head, op.run.first + first), context_.saturations);
    });
  }

  void attend(const AttendPatches& op) override {
    const int tasks = ceil_div(op.run.count, kTaskQueries);
    context_.pool.for_each(op.memory.heads * tasks, [&](int task, Scratch& scratch) {
      attend_head(op, task / tasks, task % tasks * kTaskQueries, *scratch.take<Softmax>());
    });
  }

 private:
  /// `fill(row, values)` gives a row in FP32.
  template <typename Fill>
  void write_rows(HalfRows out, int rows, int width, const Fill& fill) {
    context_.pool.for_each(rows, [&](int row, Scratch& scratch) {
      float* values = scratch.take<float>(width);
      fill(row, values);
      narrow(values, width, out.row(row), context_.saturations);
    });
  }

  void attend_head(const AttendPatches& op, int head, int first, Softmax& softmax) {
    const int head_dim = op.memory.head_dim;
    const int queries = std::min(kTaskQueries, op.run.count - first);
    const float factor = 1 / std::sqrt(static_cast<float>(head_dim));
    for (int query = 0; query < queries; ++query) {
      const PatchPlace place = place_of(op.run, first + query);
      for (int dim = 0; dim < kDims; ++dim) {
        softmax.queries[query][dim] =
            dim < head_dim ? factor * turned_value(op.queries, first + query, place, head, head_dim, dim) : 0;
        softmax.sums[query][dim] = 0;
      }
      softmax.largest[query] = std::numeric_limits<float>::lowest();
      softmax.total[query] = 0;
    }
    for (int patch = 0; patch < op.run.patches(); patch += kSpanPatches) {
      read_span(softmax, queries, span_at(op.memory, op.run, head, patch),
                std::min(kSpanPatches, op.run.patches() - patch));
    }
    for (int query = 0; query < queries; ++query) {
      scale(softmax.sums[query], head_dim, 1 / softmax.total[query]);
      narrow(softmax.sums[query], head_dim, op.out.from_column(head * head_dim).row(first + query),
             context_.saturations);
    }
  }

  Context& context_;
};

}  // namespace

std::unique_ptr<VisionOps> make_vision_ops(Context& context) { return std::make_unique<CpuVisionOps>(context); }

}  // namespace tandem::kernels::cpu
