#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/kernels/support/device.hpp"
#include "tests/kernels/support/weights.hpp"

namespace tandem::kernels::test {
namespace {

constexpr ExpertConfig kRealExperts{256, 8};
constexpr ExpertConfig kFewExperts{3, 2};

/// A routing that the backend has made.
class Routed {
 public:
  Routed(ExpertConfig experts, const Matrix<float>& logits, int planes = 1, Batch batch = {})
      : routing{experts, logits.rows}, ids(routing.pairs()), weights(routing.pairs()), memory_(routing.bytes()) {
    routing.memory = memory_.data();
    const PlanesBuffer input(logits, planes);
    backend().route({input.view(), routing, batch});
    memory_.check_guards("routing");
    backend().download(ids.data(), routing.ids(), std::span(ids).size_bytes());
    backend().download(weights.data(), routing.weights(), std::span(weights).size_bytes());
  }

  Routing routing;
  std::vector<int> ids;
  std::vector<float> weights;

 private:
  Buffer<std::byte> memory_;
};

/// Odd rows have only a few distinct values, so that most choices are ties.
Matrix<float> random_logits(ExpertConfig experts, int rows) {
  Matrix<float> logits = Random(experts.count).matrix(rows, product_stride(experts.count + 1));
  for (int row = 1; row < rows; row += 2) {
    for (int id = 0; id < logits.columns; ++id) logits[row][id] = std::round(logits[row][id]);
  }
  return logits;
}

/// Every row chooses the last experts, and the others stay empty.
Matrix<float> crowding_logits(ExpertConfig experts, int rows) {
  Matrix<float> logits = random_logits(experts, rows);
  for (int row = 0; row < rows; ++row) {
    for (int id = experts.count - experts.chosen; id < experts.count; ++id) logits[row][id] += 8;
  }
  return logits;
}

void expect_choices(const Routed& routed, int row, const float* logits, Comparison& weights) {
  const auto [count, chosen] = routed.routing.experts;
  std::vector<int> order(count + 1);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end() - 1, [&](int a, int b) { return logits[a] > logits[b]; });
  order[chosen] = count;
  double total = 0;
  for (int choice = 0; choice < chosen; ++choice) total += std::exp(double{logits[order[choice]]});
  for (int choice = 0; choice <= chosen; ++choice) {
    const int pair = choice * routed.routing.rows + row;
    if (routed.ids[pair] != order[choice]) report(text("row ", row, " has expert ", routed.ids[pair], " at ", choice));
    const double logit = logits[order[choice]];
    weights.add(row, choice, routed.weights[pair], choice < chosen ? std::exp(logit) / total : sigmoid(logit));
  }
}

TEST_CASE("experts: each row gets its best ones, and of equals the lower ids") {
  Cases cases;
  for (const ExpertConfig experts : {kRealExperts, kFewExperts, ExpertConfig{205, 15}, ExpertConfig{1, 1}}) {
    for (const int rows : {1, 5, 32, 33, 64, 700}) {
      cases.run(text(experts.chosen, " of ", experts.count, ", ", rows, " rows"), [&] {
        const Matrix<float> logits = random_logits(experts, rows);
        const Routed routed(experts, logits, 1 + rows % 11);
        Comparison weights("weights", {2e-6, 1e-5});
        for (int row = 0; row < rows; ++row) expect_choices(routed, row, logits[row], weights);
      });
    }
  }
}

TEST_CASE("experts: padding brings in no others, and a NaN stays in its row") {
  Cases().run("", [] {
    Matrix<float> logits = random_logits(kRealExperts, 6);
    std::fill_n(logits[1], logits.columns, NAN);
    const Buffer<SequenceRows> sequences(std::vector<SequenceRows>{{.rows = 3}, {.slot = 1, .rows = 1}});
    const Routed routed(kRealExperts, logits, 1, {sequences.data(), 2, 3});
    Comparison weights("weights", {2e-6, 1e-5});
    for (const int row : {0, 2, 3, 4, 5}) expect_choices(routed, row, logits[row < 4 ? row : 0], weights);
    if (!std::isnan(routed.weights[1])) report("the NaN is lost");
    if (std::ranges::min(routed.ids) < 0 || std::ranges::max(routed.ids) > kRealExperts.count) report("an unknown id");
  });
}

/// One matrix for each expert, loaded.
class ExpertStack {
 public:
  ExpertStack(ExpertConfig experts, WeightShape shape) : experts_(experts), width_(input_width(shape)) {
    shape.role = WeightRole::kExperts;
    source_ = random_weights(shape);
    source_.experts = experts.count + 1;
    weights_ = backend().load(source_);
    outputs_ = weights_->rows / source_.experts;
  }

  /// By pair. A row's x is the same whatever the number of rows.
  [[nodiscard]] Matrix<float> run(ExpertStage stage, const Routed& routed) const {
    const int pairs = routed.routing.pairs();
    const HalfBuffer x(input(stage, routed.routing));
    const HalfBuffer inner(pairs, stage == ExpertStage::kGateUp ? outputs_ / 2 : outputs_);
    const Buffer<float> sums(gates(pairs).values);
    const Buffer<Half> mapped(source_.inputs.empty() ? 0 : std::size_t{1} * pairs * weights_->columns);
    backend().expert_linear(
        {weights_.get(), stage, routed.routing, x.view(), inner.view(), sums.data(), mapped.data()});
    mapped.check_guards("mapped");
    Matrix<float> y(pairs, outputs_);
    y.values = sums.read("sums");
    if (stage == ExpertStage::kGate || stage == ExpertStage::kDown) return y;
    const Matrix<Half> halves = inner.read("inner");
    y = Matrix<float>(pairs, halves.columns);
    std::ranges::transform(halves.values, y.values.begin(), to_float);
    return y;
  }

  /// Compares a few outputs of every pair, other ones for each.
  void check(ExpertStage stage, const Matrix<float>& logits) const {
    const Routed routed(experts_, logits);
    const Matrix<float> y = run(stage, routed);
    const Matrix<float> x = input(stage, routed.routing);
    const Matrix<float> gate = gates(y.rows);
    if (!std::ranges::all_of(y.values, [](float value) { return std::isfinite(value); }))
      report("an output is missing");
    Comparison outputs("outputs", on_gpu() ? Tolerance{2e-3, 2e-2} : Tolerance{5e-4, 4e-3});
    for (int sample = 0; sample < std::max(600, 2 * y.rows); ++sample) {
      const int pair = sample % y.rows;
      const int column = sample * 37 % (y.columns - 1) + sample % 2;
      const auto product = [&](int row) {
        const std::vector<float> w = decode_row(source_, routed.ids[pair] * outputs_ + row);
        const int count = static_cast<int>(w.size());
        return std::pair(dot(x[pair % x.rows], w.data(), count), std::sqrt(sum_of_squares(w.data(), count)));
      };
      auto [value, size] = product(stage == ExpertStage::kGateUp ? 2 * column + 1 : column);
      double factor = stage == ExpertStage::kDown ? routed.weights[pair] : 1;
      if (stage == ExpertStage::kUp) factor = silu(gate[pair][column]);
      double scale = size * std::max(std::abs(factor), 0.01);
      if (stage == ExpertStage::kGateUp) {
        const auto [gate_value, gate_size] = product(2 * column);
        factor = silu(gate_value);
        scale = size * std::abs(factor) + gate_size * std::max(size, std::abs(value));
      }
      outputs.add(pair, column, y[pair][column], factor * value, scale);
    }
  }

 private:
  [[nodiscard]] Matrix<float> input(ExpertStage stage, const Routing& routing) const {
    Matrix<float> x(stage == ExpertStage::kDown ? routing.pairs() : routing.rows, width_);
    for (int i = 0; i < x.rows; ++i) {
      Random random(i % routing.rows * 16 + i / routing.rows);
      std::generate_n(x[i], width_, [&] { return rounded_to_half(random.normal()); });
    }
    return x;
  }

  [[nodiscard]] Matrix<float> gates(int pairs) const { return Random(1).matrix(pairs, outputs_); }

  ExpertConfig experts_;
  int width_;
  int outputs_ = 0;
  WeightSource source_;
  std::unique_ptr<Weights> weights_;
};

/// As in published files, the shared expert has more bits.
ExpertStack stack_of(ExpertConfig experts, BlockType type, int outputs, int columns) {
  return {experts, {{{type, experts.count * outputs}, {BlockType::kQ8_0, outputs}}, {{0, columns}}}};
}

TEST_CASE("experts: products at the 35B's shapes, with rows spread out and all on the same experts") {
  Cases cases;
  for (const int size : on_gpu() ? std::vector{512, 256} : std::vector{256}) {
    for (const ExpertStage stage : {ExpertStage::kGateUp, ExpertStage::kDown}) {
      const ExpertStack stack = stage == ExpertStage::kDown ? stack_of(kRealExperts, BlockType::kQ5_K, 2048, size)
                                                            : stack_of(kRealExperts, BlockType::kQ4_K, 2 * size, 2048);
      for (const int rows : on_gpu() ? std::vector{1, 5, 40, 64, 200, 777} : std::vector{1, 40}) {
        const std::string name = text("size ", size, ", stage ", static_cast<int>(stage), ", ", rows, " rows");
        cases.run(name + ", spread", [&] { stack.check(stage, random_logits(kRealExperts, rows)); });
        cases.run(name + ", crowded", [&] { stack.check(stage, crowding_logits(kRealExperts, rows)); });
      }
    }
  }
}

TEST_CASE("experts: every type") {
  Cases cases;
  for (const BlockType type : kBlockTypes) {
    const ExpertStack stack = stack_of(kFewExperts, type, 256, 768);
    for (const int rows : {5, 70}) {
      cases.run(text(block_info(type).name, ", ", rows, " rows"),
                [&] { stack.check(ExpertStage::kGate, random_logits(kFewExperts, rows)); });
    }
  }
}

TEST_CASE("experts: every stage, where each expert has a type, scales and an input of its own") {
  Random random(0);
  const std::vector<InputMap> inputs{{.columns = random.permutation(512)},
                                     {.factors = random.normals(512, 1, 0.1F), .hadamard_size = 512}};
  const std::vector<StoredRows> rows{
      {BlockType::kInt4Zero, 256, 0}, {BlockType::kNVFP4, 256}, {BlockType::kBF16, 256, 1}, {BlockType::kQ6_K, 256, 0}};
  const ExpertStack stack(kFewExperts, {.stack = rows, .runs = {{256, 512}}, .scaled = true, .inputs = inputs});
  Cases cases;
  for (const ExpertStage stage : {ExpertStage::kGateUp, ExpertStage::kGate, ExpertStage::kUp, ExpertStage::kDown}) {
    for (const int count : {9, 150}) {
      cases.run(text("stage ", static_cast<int>(stage), ", ", count, " rows"),
                [&] { stack.check(stage, random_logits(kFewExperts, count)); });
    }
  }
}

TEST_CASE("experts: a row's bits do not depend on the rows of its round") {
  constexpr ExpertConfig kExperts{12, 3};
  const ExpertStack stack = stack_of(kExperts, BlockType::kQ4_K, 256, 2048);
  Cases cases;
  for (const ExpertStage stage : {ExpertStage::kGateUp, ExpertStage::kDown}) {
    const Matrix<float> logits = random_logits(kExperts, kMaxRoundRows);
    const Matrix<float> all = stack.run(stage, Routed(kExperts, logits));
    for (const int rows : {1, 7, 9, 32, 33, 63}) {
      cases.run(text("stage ", static_cast<int>(stage), ", ", rows, " rows"), [&] {
        const Matrix<float> some = stack.run(stage, Routed(kExperts, logits.slice(0, rows)));
        for (int pair = 0; pair < some.rows; ++pair) {
          expect_same_bits(text("pair ", pair), some.row(pair), all.row(pair / rows * kMaxRoundRows + pair % rows));
        }
      });
    }
  }
}

}  // namespace
}  // namespace tandem::kernels::test
