// Weights stay in the model file. A task decodes kDotColumns of their rows at a time into the first-level cache, and
// multiplies them by a band of activation rows from the second.
#include <algorithm>

#include "kernels/cpu/ops.hpp"
#include "kernels/cpu/products.hpp"

namespace tandem::kernels::cpu {
namespace {

constexpr int kBandRows = 96;
constexpr int kTaskOutputs = 64;
constexpr int kRowPadding = 16;  ///< Floats that keep rows of a power-of-two length out of each other's cache sets.

class StoredWeights final : public Weights {
 public:
  explicit StoredWeights(const WeightSource& source) : Weights(source), source_(source) {}

  void decode_row(int index, float* out) const {
    const SourceRow& row = source_.rows[index];
    float* next = out;
    for (const ColumnRun& run : source_.runs) {
      decode_blocks(row.type, row.data + stored_bytes(row.type, run.first), {next, next + run.count});
      next += run.count;
    }
    if (row.scale == 1) return;
    for (float& value : std::span(out, next)) value *= row.scale;
  }

  [[nodiscard]] const std::vector<InputMap>& inputs() const { return source_.inputs; }
  [[nodiscard]] int input_of(int index) const { return source_.rows[index].input; }

  [[nodiscard]] int input_width() const { return input_width_; }

 private:
  [[nodiscard]] int find_input_width() const {
    int width = 0;
    for (const InputMap& input : inputs()) {
      width = std::max(width, input.columns.empty() ? columns : std::ranges::max(input.columns) + 1);
    }
    const bool unmapped = std::ranges::any_of(source_.rows, [](const SourceRow& row) { return row.input < 0; });
    return unmapped ? std::max(width, columns) : width;
  }

  WeightSource source_;
  int input_width_ = find_input_width();  ///< The columns of x that are read.
};

/// The part of a product that one task computes.
struct Tile {
  int first_row;
  int rows;
  int first_output;
  int outputs;
};

using TileSums = float[kBandRows][kTaskOutputs];

TANDEM_VECTORIZED void widen_row(const Half* values, int count, float* out) { widen(values, count, out); }

class Multiplier {
 public:
  Multiplier(const Linear& op, Context& context)
      : weights_(static_cast<const StoredWeights&>(*op.weights)),
        rows_(op.rows),
        stride_(std::max(weights_.columns, weights_.input_width()) + kRowPadding) {
    const std::vector<InputMap>& inputs = weights_.inputs();
    const Strided<float> x{context.shared.take<float>((1 + inputs.size()) * rows_ * stride_), stride_};
    context.pool.for_each_row(rows_, [&](int row) {
      widen_row(op.x.row(row), weights_.input_width(), x.row(row));
      for (int i = 0; i < std::ssize(inputs); ++i) {
        inputs[i].apply(x.row(row), std::span(x.row((1 + i) * rows_ + row), weights_.columns));
      }
    });
    x_ = {x.data, stride_};
  }

  /// Multiplies by the weight rows from `offset + tile.first_output` on. Fills whole groups of kDotColumns.
  void multiply(const Tile& tile, int offset, Scratch& scratch, Strided<float> out) const {
    const Strided<float> decoded{scratch.take<float>(kDotColumns * stride_), stride_};
    const auto dot = [&](int input, Strided<float> to) {
      dot_rows(x_.from((1 + input) * rows_ + tile.first_row, 0), {decoded.data, stride_},
               {tile.rows, kDotColumns, weights_.columns}, to);
    };
    for (int output = 0; output < tile.outputs; output += kDotColumns) {
      int inputs[kDotColumns];
      for (int i = 0; i < kDotColumns; ++i) {
        const int row = offset + tile.first_output + std::min(output + i, tile.outputs - 1);
        weights_.decode_row(row, decoded.row(i));
        inputs[i] = weights_.input_of(row);
      }
      dot(inputs[0], out.from(0, output));
      for (int i = 1; i < kDotColumns; ++i) {
        if (inputs[i] == inputs[0]) continue;
        float sums[kBandRows][kDotColumns];
        dot(inputs[i], {sums[0], kDotColumns});
        for (int row = 0; row < tile.rows; ++row) out.row(row)[output + i] = sums[row][i];
      }
    }
  }

 private:
  const StoredWeights& weights_;
  int rows_;
  std::ptrdiff_t stride_;
  Strided<const float> x_{};  ///< All its rows as they are, then as each of the inputs maps them.
};

template <typename Function>
void for_each_tile(int rows, int outputs, ThreadPool& pool, const Function& task) {
  const int across = ceil_div(outputs, kTaskOutputs);
  pool.for_each(ceil_div(rows, kBandRows) * across, [&](int index, Scratch& scratch) {
    const int row = index / across * kBandRows;
    const int output = index % across * kTaskOutputs;
    task(Tile{row, std::min(kBandRows, rows - row), output, std::min(kTaskOutputs, outputs - output)}, scratch);
  });
}

TANDEM_VECTORIZED void write_gated(const Tile& tile, const TileSums& gate, TileSums& up, const HalfRows& out,
                                   SaturationCount& saturations) {
  for (int row = 0; row < tile.rows; ++row) {
    for (int i = 0; i < tile.outputs; ++i) up[row][i] *= silu(gate[row][i]);
    narrow(up[row], tile.outputs, out.row(tile.first_row + row) + tile.first_output, saturations);
  }
}

}  // namespace

std::unique_ptr<Weights> load(const WeightSource& source) { return std::make_unique<StoredWeights>(source); }

Partials embed(const Embed& op, Context& context) {
  const auto& table = static_cast<const StoredWeights&>(*op.table);
  const Strided<float> out{op.scratch, table.columns};
  context.pool.for_each_row(op.rows, [&](int row) {
    const int index = op.tokens[row] - op.first_token;
    if (index >= 0 && index < table.rows) {
      table.decode_row(index, out.row(row));
      const int input = table.input_of(index);
      if (input >= 0) table.inputs()[input].restore(std::span(out.row(row), table.columns));
    } else {
      std::fill_n(out.row(row), table.columns, 0.0F);
    }
  });
  return {.data = op.scratch, .stride = table.columns};
}

Partials linear(const Linear& op, Context& context) {
  const Multiplier multiplier(op, context);
  const int stride = product_stride(op.weights->rows);
  const Strided<float> out{op.scratch, stride};
  for_each_tile(op.rows, op.weights->rows, context.pool, [&](const Tile& tile, Scratch& scratch) {
    multiplier.multiply(tile, 0, scratch, out.from(tile.first_row, tile.first_output));
  });
  return {.data = op.scratch, .stride = stride};
}

void gated_linear(const GatedLinear& op, Context& context) {
  const Multiplier multiplier(op.product, context);
  const int outputs = op.product.weights->rows / 2;
  for_each_tile(op.product.rows, outputs, context.pool, [&](const Tile& tile, Scratch& scratch) {
    TileSums gate;
    TileSums up;
    multiplier.multiply(tile, 0, scratch, {gate[0], kTaskOutputs});
    multiplier.multiply(tile, outputs, scratch, {up[0], kTaskOutputs});
    write_gated(tile, gate, up, op.out, context.saturations);
  });
}

}  // namespace tandem::kernels::cpu
