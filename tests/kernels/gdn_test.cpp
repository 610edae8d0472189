#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "tests/kernels/support/device.hpp"

namespace tandem::kernels::test {
namespace {

constexpr int kDim = kGdnHeadDim;
constexpr int kTokens = 251;  ///< Different inputs.

struct Tolerances {
  Tolerance out;
  Tolerance state;
};

constexpr Tolerances kInFp32{{5e-4, 3e-3}, {1e-4, 1e-3}};
/// Once the GPU has run a prefill, whose products have FP16 operands. The worst elements are those whose terms cancel:
/// one near zero in a row whose v is an outlier, or a whole o whose q is nearly orthogonal to the recent keys.
constexpr Tolerances kWithFp16Operands{{1.5e-3, 0.25}, {4e-4, 4e-2}};

struct Heads {
  int key;
  int value;

  [[nodiscard]] int channels() const { return (2 * key + value) * kDim; }
  [[nodiscard]] int a_column() const { return channels() + value * kDim; }
  [[nodiscard]] int slot_stride() const { return value + 1; }  ///< Leaves a gap, as another layer would.
  [[nodiscard]] std::string describe() const { return text(key, "/", value, " heads"); }
};

struct Inputs {
  explicit Inputs(const Heads& heads)
      : tokens(Random(1).matrix(kTokens, heads.a_column() + 2 * heads.value, 16)),
        conv(Random(2).normals(heads.channels() * kConvTaps, 0, 0.4F)),
        a_log(Random(3).normals(heads.value, -2, 2)),
        dt_bias(Random(4).normals(heads.value, -1, 1)),
        norm(Random(5).normals(kDim, 1, 0.2F)),
        out_heads(Random(6).permutation(heads.value)) {
    a_log[0] = -7;                      // A head that forgets almost nothing.
    tokens[5][heads.a_column()] = 100;  // Beyond exp() in FP32.
    tokens[6][heads.a_column()] = -100;
    tokens[7][heads.a_column() + heads.value] = -100;
    std::fill_n(tokens[0], 2 * heads.key * kDim, 0.0F);  // The first q and k of slot 0 have no length.
  }

  Matrix<float> tokens;
  std::vector<float> conv;
  std::vector<float> a_log;
  std::vector<float> dt_bias;
  std::vector<float> norm;
  std::vector<int> out_heads;
};

/// One value head of one sequence.
class HeadOracle {
 public:
  using Vector = std::array<double, kDim>;

  HeadOracle(const Heads& heads, const Inputs& inputs, int head) : heads_(heads), inputs_(&inputs), head_(head) {}

  Vector step(const float* token) {
    window_.erase(window_.begin());
    window_.push_back(token);
    const Vector q = unit(convolved(0), 1 / std::sqrt(kDim));
    const Vector k = unit(convolved(1), 1);
    const Vector v = convolved(2);
    const double a = double{token[heads_.a_column() + head_]} + inputs_->dt_bias[head_];
    const double alpha = std::exp(-std::exp(double{inputs_->a_log[head_]}) * std::log1p(std::exp(a)));
    const double beta = sigmoid(token[heads_.a_column() + heads_.value + head_]);
    Vector out;
    for (int i = 0; i < kDim; ++i) {
      Vector& row = state_[i];
      const double correction = beta * (v[i] - alpha * dot(row.data(), k.data(), kDim));
      for (int j = 0; j < kDim; ++j) row[j] = alpha * row[j] + correction * k[j];
      out[i] = dot(row.data(), q.data(), kDim);
    }
    const double rms = std::sqrt(sum_of_squares(out.data(), kDim) / kDim + kEpsilon);
    for (int i = 0; i < kDim; ++i) out[i] *= inputs_->norm[i] * silu(token[heads_.channels() + head_ * kDim + i]) / rms;
    return out;
  }

  void compare(const GdnHeadState& actual, Comparison& matrix, Comparison& history) const {
    double squares = 0;
    for (const Vector& row : state_) squares += sum_of_squares(row.data(), kDim);
    const double rms = std::sqrt(squares) / kDim;
    for (int i = 0; i < kDim * kDim; ++i) {
      const double expected = state_[i / kDim][i % kDim];
      matrix.add(head_, i, actual.matrix[i / kDim][i % kDim], expected, std::abs(expected) + rms + 1e-20);
    }
    for (int tap = 0; tap < kConvTaps - 1; ++tap) {
      for (int i = 0; i < kGdnChannels; ++i) {
        history.add(head_, tap * kGdnChannels + i, actual.history[tap][i], raw(tap + 1, column(i / kDim) + i % kDim));
      }
    }
  }

 private:
  /// Where the head's q (part 0), k (1) or v (2) starts.
  [[nodiscard]] int column(int part) const {
    return (part * heads_.key + (part == 2 ? head_ : head_ * heads_.key / heads_.value)) * kDim;
  }

  [[nodiscard]] double raw(int tap, int column) const { return window_[tap] != nullptr ? window_[tap][column] : 0; }

  [[nodiscard]] Vector convolved(int part) const {
    Vector values;
    for (int i = 0; i < kDim; ++i) {
      const int channel = column(part) + i;
      double sum = 0;
      for (int tap = 0; tap < kConvTaps; ++tap) sum += inputs_->conv[channel * kConvTaps + tap] * raw(tap, channel);
      values[i] = silu(sum);
    }
    return values;
  }

  static Vector unit(Vector values, double length) {
    const double factor = length / std::sqrt(sum_of_squares(values.data(), kDim) + 1e-6);
    for (double& value : values) value *= factor;
    return values;
  }

  Heads heads_;
  const Inputs* inputs_;
  int head_;
  std::vector<Vector> state_{kDim};
  std::vector<const float*> window_{kConvTaps};  ///< The last tokens, oldest first.
};

struct Pass {
  std::vector<SequenceRows> sequences;  ///< A position only chooses the tokens.
  int width;
  bool prefill = false;
};

Pass prefill(int slot, int position, int rows) { return {{{slot, position, rows}}, rows, true}; }

/// One layer, whose logs start as poison.
class Layer {
 public:
  explicit Layer(const Heads& heads, int log_rows = kMaxSequenceRows)
      : heads_(heads),
        log_rows_(log_rows),
        inputs_(heads),
        conv_(inputs_.conv),
        a_log_(inputs_.a_log),
        dt_bias_(inputs_.dt_bias),
        norm_(inputs_.norm),
        out_heads_(inputs_.out_heads),
        states_(std::size_t(kMaxSlots) * heads.slot_stride()),
        logs_(std::size_t(kMaxSlots) * heads.slot_stride() * log_rows) {
    for (int slot = 0; slot < kMaxSlots; ++slot) backend().zero(state(slot), heads.value * sizeof(GdnHeadState));
  }

  Matrix<Half> run(const Pass& pass) { return run(pass, gather(pass), 1 + pass.width % 3); }

  Matrix<Half> run(const Pass& pass, const Matrix<float>& projected, int planes) {
    const PlanesBuffer input(projected, planes);
    const Buffer<SequenceRows> sequences(pass.sequences);
    const Buffer<float> scratch(pass.prefill ? gdn_scratch_floats(heads_.key, heads_.value, pass.width) : 0);
    const HalfBuffer out(projected.rows, heads_.value * kDim);
    backend().gdn({input.view(),
                   heads_.key,
                   heads_.value,
                   {conv_.data(), a_log_.data(), dt_bias_.data(), norm_.data(), out_heads_.data()},
                   kEpsilon,
                   states_.data(),
                   logs_.data(),
                   heads_.slot_stride(),
                   log_rows_,
                   {sequences.data(), static_cast<int>(pass.sequences.size()), pass.width, pass.prefill},
                   scratch.data(),
                   out.view()});
    scratch.check_guards("scratch");
    states_.check_guards("states");
    logs_.check_guards("logs");
    return out.read("out");
  }

  void check(Cases& cases, const Pass& pass) {
    if (pass.prefill && on_gpu()) tolerances_ = kWithFp16Operands;
    cases.run(
        text(heads_.describe(), pass.prefill ? ", prefill " : ", round ", describe_batch(pass.sequences, pass.width)),
        [&] {
          const Matrix<Half> out = run(pass);
          compare_out(pass, out);
          expect_written_rows("out", out, pass.sequences);
          for (const SequenceRows& sequence : pass.sequences) compare_state(sequence.slot);
        });
  }

  void repeat_token(int index) {
    const std::vector<float> repeated(token(index), token(index) + inputs_.tokens.columns);
    for (int i = 0; i < kTokens; ++i) std::ranges::copy(repeated, inputs_.tokens[i]);
  }

  /// Padding rows are NaN.
  [[nodiscard]] Matrix<float> gather(const Pass& pass) const {
    Matrix<float> projected(static_cast<int>(pass.sequences.size()) * pass.width, inputs_.tokens.columns, NAN);
    for (int row = 0; row < projected.rows; ++row) {
      const SequenceRows& sequence = pass.sequences[row / pass.width];
      const int i = row % pass.width;
      if (i < sequence.rows) std::copy_n(token(sequence.position + i), projected.columns, projected[row]);
    }
    return projected;
  }

 private:
  struct Slot {
    std::vector<HeadOracle> heads;
    int logged_position = 0;
  };

  [[nodiscard]] const float* token(int position) const { return inputs_.tokens[position % kTokens]; }
  [[nodiscard]] GdnHeadState* state(int slot) const { return states_.data() + slot * heads_.slot_stride(); }

  Slot& oracle(int index) {
    Slot& slot = slots_[index];
    for (int head = static_cast<int>(slot.heads.size()); head < heads_.value; ++head) {
      slot.heads.emplace_back(heads_, inputs_, head);
    }
    return slot;
  }

  void compare_out(const Pass& pass, const Matrix<Half>& out) {
    Comparison comparison("out", tolerances_.out);
    for (int member = 0; member < std::ssize(pass.sequences); ++member) {
      const SequenceRows& sequence = pass.sequences[member];
      Slot& slot = oracle(sequence.slot);
      for (int head = 0; head < heads_.value; ++head) {
        for (int i = 0; i < sequence.replay; ++i) slot.heads[head].step(token(slot.logged_position + i));
        HeadOracle ahead = slot.heads[head];
        for (int i = 0; i < sequence.rows; ++i) {
          compare_head(comparison, out, member * pass.width + i, head, ahead.step(token(sequence.position + i)));
        }
        if (pass.prefill) slot.heads[head] = ahead;
      }
      if (sequence.rows > 0) slot.logged_position = sequence.position;
    }
  }

  void compare_head(Comparison& comparison, const Matrix<Half>& out, int row, int head,
                    const HeadOracle::Vector& expected) const {
    const double floor = std::sqrt(sum_of_squares(expected.data(), kDim) / kDim) / 4 + 1e-3;
    for (int i = 0; i < kDim; ++i) {
      const int column = inputs_.out_heads[head] * kDim + i;
      comparison.add(row, column, to_float(out[row][column]), expected[i], std::abs(expected[i]) + floor);
    }
  }

  void compare_state(int slot) {
    std::vector<GdnHeadState> states(heads_.slot_stride());
    backend().download(states.data(), state(slot), states.size() * sizeof(GdnHeadState));
    Comparison matrix(text("S of slot ", slot), tolerances_.state);
    Comparison history(text("history of slot ", slot), kExact);
    for (int head = 0; head < heads_.value; ++head) oracle(slot).heads[head].compare(states[head], matrix, history);
    if (!is_poison(&states.back())) report(text("written past the last head of slot ", slot));
  }

  Heads heads_;
  int log_rows_;
  Tolerances tolerances_ = kInFp32;
  Inputs inputs_;
  std::array<Slot, kMaxSlots> slots_;
  Buffer<float> conv_;
  Buffer<float> a_log_;
  Buffer<float> dt_bias_;
  Buffer<float> norm_;
  Buffer<int> out_heads_;
  Buffer<GdnHeadState> states_;
  Buffer<GdnLogRow> logs_;
};

/// Plans rounds as the coordinator would, keeping a random part of each.
class Planner {
 public:
  explicit Planner(int position_step) {
    for (int slot = 0; slot < kMaxSlots; ++slot) last_.push_back({slot, slot * position_step, 0, 0});
  }

  Pass next(RoundShape shape) {
    Pass pass{{}, shape.width};
    for (const int slot : random_.permutation(kMaxSlots)) {
      if (std::ssize(pass.sequences) == shape.count) break;
      SequenceRows& sequence = last_[slot];
      sequence.replay = random_.between(0, sequence.rows);
      sequence.position += sequence.replay;
      sequence.rows = pass.sequences.size() % 2 == 0 ? shape.width : random_.between(0, shape.width);
      pass.sequences.push_back(sequence);
    }
    return pass;
  }

 private:
  Random random_{7};
  std::vector<SequenceRows> last_;
};

void check_prefills(Cases& cases, const Heads& heads, const std::vector<int>& chunks) {
  Layer layer(heads);
  int position = 0;
  for (const int rows : chunks) {
    layer.check(cases, prefill(2, position, rows));
    position += rows;
  }
  layer.check(cases, {{{2, position, 3}}, 3});
  layer.check(cases, {{{2, position + 2, 0, 2}}, 1});
  layer.check(cases, prefill(2, position + 2, 5));
  layer.check(cases, prefill(5, 20, 33));
}

void check_rounds(Cases& cases, const Heads& heads, const std::vector<RoundShape>& shapes, int log_rows) {
  Layer layer(heads, log_rows);
  Planner planner(29);
  for (const RoundShape shape : shapes) layer.check(cases, planner.next(shape));
}

/// All slots read the same tokens, in rounds of every shape.
void check_same_bits(Cases& cases, const Heads& heads) {
  cases.run(heads.describe(), [&] {
    Layer single(heads);
    std::vector<Matrix<Half>> steps;
    const auto step = [&](int position) {
      for (int next = static_cast<int>(steps.size()); next <= position; ++next) {
        steps.push_back(single.run({{{0, next, 1, next > 0 ? 1 : 0}}, 1}));
      }
      return steps[position].row(0);
    };
    Layer layer(heads);
    Planner planner(0);
    for (const RoundShape shape : all_round_shapes()) {
      const Pass pass = planner.next(shape);
      const Matrix<Half> out = layer.run(pass);
      for (int row = 0; row < out.rows; ++row) {
        const SequenceRows& sequence = pass.sequences[row / pass.width];
        if (row % pass.width >= sequence.rows) continue;
        const std::string what = text("row ", row, " of ", describe_batch(pass.sequences, pass.width));
        if (!expect_same_bits(what, out.row(row), step(sequence.position + row % pass.width))) return;
      }
    }
  });
}

TEST_CASE("gdn: prefills") {
  Cases cases;
  check_prefills(cases, {1, 3}, kEdgeRows);
  check_prefills(cases, {2, 2}, {2, 1, 1, 3, 130});
  check_prefills(cases, {2, 4}, {64, 31});
}

TEST_CASE("gdn: a prefill of one token over and over, whose keys are all alike") {
  Cases cases;
  Layer layer({1, 3});
  layer.repeat_token(40);
  layer.check(cases, prefill(0, 0, 200));
}

TEST_CASE("gdn: every length of replay") {
  Cases cases;
  Layer layer({1, 2});
  int position = 0;
  layer.check(cases, {{{3, position, 16}}, 16});
  for (int replay = 0; replay <= kMaxSequenceRows; ++replay) {
    position += replay;
    layer.check(cases, {{{3, position, 16, replay}}, 16});
  }
  layer.check(cases, {{{3, position + 16, 1, 16}, {3, 0, 0, 0}}, 1});  // Padding may name a slot that is in use.
  layer.check(cases, {{{3, position + 17, 0, 1}}, 1});
  layer.check(cases, {{{3, position + 17, 5}}, 5});
  layer.check(cases, {{{3, position + 21, 0, 4}}, 5});  // No rows, in a batch wide enough for blocks to share a head.
}

TEST_CASE("gdn: rounds with padding and rejected drafts") {
  Cases cases;
  check_rounds(cases, {2, 6}, {{8, 1}, {8, 8}, {4, 16}, {8, 2}, {1, 1}, {3, 5}, {7, 9}, {8, 1}}, kMaxSequenceRows);
  check_rounds(cases, {2, 2}, {{8, 3}, {8, 1}, {8, 3}, {5, 2}}, 3);
}

TEST_CASE("gdn: saturates and counts") {
  Cases cases;
  for (const bool is_prefill : {true, false}) {
    cases.run(is_prefill ? "prefill" : "round", [&] {
      const Heads heads{1, 1};
      Layer layer(heads);
      const Pass pass{{{0, 10, 4}}, 4, is_prefill};
      Matrix<float> projected = layer.gather(pass);
      projected[3][heads.channels() + 8] = 1e12F;
      const ExpectSaturations saturations(1);
      const float value = to_float(layer.run(pass, projected, 1)[3][8]);
      if (std::abs(value) != 65504) report(text("out[3, 8] is ", value));
    });
  }
}

TEST_CASE("gdn: a row's bits do not depend on how tokens were grouped into rounds") {
  Cases cases;
  check_same_bits(cases, {1, 3});
}

TEST_CASE("gdn: bits do not depend on the threads" * doctest::skip(on_gpu())) {
  const auto run = [](int threads) {
    const CpuThreads use(threads);
    return Layer({2, 6}).run(prefill(0, 0, 40)).values;
  };
  Cases().run("prefill", [&] { expect_same_bits<Half>("out", run(5), run(1)); });
}

TEST_SUITE("large") {
  TEST_CASE("gdn: the 27B's heads") {
    Cases cases;
    check_prefills(cases, {8, 24}, {on_gpu() ? 600 : 65});
    check_prefills(cases, {16, 48}, {65});
    check_rounds(cases, {8, 24}, {{8, 8}, {4, 16}, {8, 1}, {1, 4}}, kMaxSequenceRows);
    check_rounds(cases, {16, 48}, {{8, 2}, {3, 1}}, kMaxSequenceRows);
  }

  TEST_CASE("gdn: a row's bits with the 27B's heads" * doctest::skip(!on_gpu())) {
    Cases cases;
    check_same_bits(cases, {8, 24});
  }
}

}  // namespace
}  // namespace tandem::kernels::test
