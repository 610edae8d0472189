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
    for (const ColumnRun& run : source_.runs) {
      decode_blocks(row.type, row.data + stored_bytes(row.type, run.first), {out, out + run.count});
      out += run.count;
    }
  }

 private:
  WeightSource source_;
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
      : weights_(static_cast<const StoredWeights&>(*op.weights)), stride_(weights_.columns + kRowPadding) {
    const Strided<float> x{context.shared.take<float>(op.rows * stride_), stride_};
    context.pool.for_each_row(op.rows, [&](int row) { widen_row(op.x.row(row), weights_.columns, x.row(row)); });
    x_ = {x.data, stride_};
  }

  /// Multiplies by the weight rows from `offset + tile.first_output` on. Fills whole groups of kDotColumns.
  void multiply(const Tile& tile, int offset, Scratch& scratch, Strided<float> out) const {
    const Strided<float> decoded{scratch.take<float>(kDotColumns * stride_), stride_};
    for (int output = 0; output < tile.outputs; output += kDotColumns) {
      for (int i = 0; i < kDotColumns; ++i) {
        weights_.decode_row(offset + tile.first_output + std::min(output + i, tile.outputs - 1), decoded.row(i));
      }
      dot_rows(x_.from(tile.first_row, 0), {decoded.data, stride_}, {tile.rows, kDotColumns, weights_.columns},
               out.from(0, output));
    }
  }

 private:
  const StoredWeights& weights_;
  std::ptrdiff_t stride_;
  Strided<const float> x_{};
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
