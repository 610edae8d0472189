// Each expert is a matrix of its own, which multiplies a copy of its pairs' rows.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "kernels/cpu/ops.hpp"

namespace tandem::kernels::cpu {
namespace {

class StoredExperts final : public Weights {
 public:
  explicit StoredExperts(const WeightSource& source) : Weights(source) {
    const int outputs = rows / source.experts;
    for (auto first = source.rows.begin(); first != source.rows.end(); first += outputs) {
      WeightSource own{WeightRole::kProjection, {first, first + outputs}, source.runs, source.owner};
      int width = columns;
      if (first->input >= 0) {
        const InputMap& input = own.inputs.emplace_back(source.inputs[first->input]);
        for (SourceRow& row : own.rows) row.input = 0;
        if (!input.columns.empty()) width = std::ranges::max(input.columns) + 1;
      }
      experts.push_back({load(own), width});
    }
  }

  struct Expert {
    std::unique_ptr<Weights> matrix;
    int width;  ///< The columns of x that it reads.
  };

  std::vector<Expert> experts;
};

bool is_padding(const Batch& batch, int row) {
  return batch.sequences != nullptr && row % batch.width >= batch.sequences[row / batch.width].rows;
}

void route_row(const Route& op, int row) {
  const Routing& routing = op.routing;
  const auto [count, chosen] = routing.experts;
  float logits[ExpertConfig::kMostExperts + 1];
  read_columns(op.logits, is_padding(op.batch, row) ? 0 : row, 0, count + 1, logits);
  // A NaN is chosen first, so that it reaches the model's output and fails its request.
  const auto key = [&](int id) { return std::isnan(logits[id]) ? std::numeric_limits<float>::infinity() : logits[id]; };
  int ids[ExpertConfig::kMostExperts];
  std::iota(ids, ids + count, 0);
  std::partial_sort(ids, ids + chosen, ids + count,
                    [&](int a, int b) { return key(a) != key(b) ? key(a) > key(b) : a < b; });

  const auto share = [&](int choice) { return std::exp(logits[ids[choice]] - logits[ids[0]]); };
  float total = 0;
  for (int choice = 0; choice < chosen; ++choice) total += share(choice);
  for (int choice = 0; choice <= chosen; ++choice) {
    const int pair = choice * routing.rows + row;
    routing.ids()[pair] = choice < chosen ? ids[choice] : count;
    routing.weights()[pair] = choice < chosen ? share(choice) / total : sigmoid(logits[count]);
  }
}

TANDEM_VECTORIZED void finish_pair(const ExpertLinear& op, int pair, float* y, SaturationCount& saturations) {
  const int outputs = op.outputs();
  const auto sums = [&] { return op.sums + std::ptrdiff_t{pair} * outputs; };
  if (op.stage == ExpertStage::kGateUp) {
    for (int i = 0; i < outputs; i += 2) y[i / 2] = silu(y[i]) * y[i + 1];
    narrow(y, outputs / 2, op.inner.row(pair), saturations);
  } else if (op.stage == ExpertStage::kUp) {
    for (int i = 0; i < outputs; ++i) y[i] *= silu(sums()[i]);
    narrow(y, outputs, op.inner.row(pair), saturations);
  } else {
    if (op.stage == ExpertStage::kDown) scale(y, outputs, op.routing.weights()[pair]);
    std::copy_n(y, outputs, sums());
  }
}

}  // namespace

std::unique_ptr<Weights> load_experts(const WeightSource& source) { return std::make_unique<StoredExperts>(source); }

void route(const Route& op, Context& context) {
  context.pool.for_each_row(op.routing.rows, [&](int row) { route_row(op, row); });
}

void expert_linear(const ExpertLinear& op, Context& context) {
  const auto& experts = static_cast<const StoredExperts&>(*op.weights).experts;
  std::vector<std::vector<int>> pairs_of(experts.size());
  for (int pair = 0; pair < op.routing.pairs(); ++pair) pairs_of[op.routing.ids()[pair]].push_back(pair);

  std::vector<Half> gathered;
  std::vector<float> products;
  for (std::size_t id = 0; id < experts.size(); ++id) {
    const std::vector<int>& pairs = pairs_of[id];
    if (pairs.empty()) continue;
    const int rows = static_cast<int>(pairs.size());
    gathered.resize(pairs.size() * experts[id].width);
    products.resize(pairs.size() * op.outputs());
    const HalfRows x{gathered.data(), experts[id].width};
    for (int i = 0; i < rows; ++i) std::copy_n(op.x.row(pairs[i] % op.x_rows()), x.stride, x.row(i));
    linear({experts[id].matrix.get(), x, rows, products.data()}, context);
    context.pool.for_each_row(rows, [&](int i) {
      finish_pair(op, pairs[i], products.data() + std::ptrdiff_t{i} * op.outputs(), context.saturations);
    });
  }
}

}  // namespace tandem::kernels::cpu
