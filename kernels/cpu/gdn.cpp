// The recurrence itself, one task for each value head of each sequence. Prefills, rounds and replays all go through
// HeadRunner::advance().
#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/cpu/ops.hpp"
#include "kernels/cpu/products.hpp"

namespace tandem::kernels::cpu {
namespace {

constexpr int kDim = kGdnHeadDim;
constexpr int kRunTokens = kMaxSequenceRows;
constexpr int kBandRows = 32;  ///< Rows of S, which are independent, that stay in the first-level cache for a run.

/// One token's terms in the recurrence.
struct alignas(64) Step {
  float channels[kGdnChannels];
  float o[kDim];
  float alpha;
  float beta;

  float* q() { return channels; }
  float* k() { return channels + kDim; }
  float* v() { return channels + 2 * kDim; }
};

float softplus(float x) { return x > 20 ? x : std::log1p(std::exp(x)); }

float inverse_length(const float* values) { return 1 / std::sqrt(sum_of_squares(values, kDim) + kGdnL2Epsilon); }

class HeadRunner {
 public:
  HeadRunner(const Gdn& op, int head) : op_(op), head_(head) {
    for (int channel = 0; channel < kGdnChannels; channel += kDim) {
      const float* conv = op.weights.conv + std::ptrdiff_t{op.column(head, channel)} * kConvTaps;
      for (int i = 0; i < kDim; ++i) {
        for (int tap = 0; tap < kConvTaps; ++tap) taps_[tap][channel + i] = conv[i * kConvTaps + tap];
      }
    }
  }

  void read(int row, GdnLogRow& input) const {
    for (int channel = 0; channel < kGdnChannels; channel += kDim) {
      read_columns(op_.projected, row, op_.column(head_, channel), kDim, input.channels + channel);
    }
    input.a = op_.projected.at(row, op_.a_column() + head_);
    input.b = op_.projected.at(row, op_.b_column() + head_);
  }

  /// Takes up to kRunTokens tokens into the state, and keeps their o for write().
  void advance(GdnHeadState& state, const GdnLogRow* inputs, int count) {
    for (int token = 0; token < count; ++token) prepare(state, inputs[token], steps_[token]);
    for (int band = 0; band < kDim; band += kBandRows) {
      for (int token = 0; token < count; ++token) update_band(state, band, steps_[token]);
    }
  }

  void write(int token, int row, SaturationCount& saturations) const {
    const float* o = steps_[token].o;
    const float factor = inverse_rms(o, kDim, op_.epsilon);
    float values[kDim];
    read_columns(op_.projected, row, op_.z_column() + head_ * kDim, kDim, values);
    for (int i = 0; i < kDim; ++i) values[i] = o[i] * factor * op_.weights.norm[i] * silu(values[i]);
    narrow(values, kDim, op_.out.row(row) + op_.weights.out_heads[head_] * kDim, saturations);
  }

 private:
  void prepare(GdnHeadState& state, const GdnLogRow& input, Step& step) const {
    constexpr int kLast = kConvTaps - 1;
    for (int i = 0; i < kGdnChannels; ++i) {
      float sum = 0;
      for (int tap = 0; tap < kLast; ++tap) sum += taps_[tap][i] * state.history[tap][i];
      step.channels[i] = silu(sum + taps_[kLast][i] * input.channels[i]);
    }
    std::memmove(state.history, state.history + 1, (kLast - 1) * sizeof(input.channels));
    std::memcpy(state.history[kLast - 1], input.channels, sizeof(input.channels));

    scale(step.q(), kDim, inverse_length(step.q()) / std::sqrt(float{kDim}));
    scale(step.k(), kDim, inverse_length(step.k()));
    step.beta = sigmoid(input.b);
    step.alpha = exponential(-std::exp(op_.weights.a_log[head_]) * softplus(input.a + op_.weights.dt_bias[head_]));
  }

  static void update_band(GdnHeadState& state, int first, Step& step) {
    constexpr ProductShape kShape{.rows = 1, .columns = kBandRows, .depth = kDim};
    const Strided<const float> band{state.matrix[first], kDim};
    const float alpha = step.alpha;
    float recalled[kBandRows];
    dot_rows({step.k(), 0}, band, kShape, {recalled, 0});
    for (int i = 0; i < kBandRows; ++i) {
      const float correction = step.beta * (step.v()[first + i] - alpha * recalled[i]);
      float* row = state.matrix[first + i];
      for (int k = 0; k < kDim; k += kLanes) {
        vector_at(row + k) = alpha * vector_at(row + k) + correction * vector_at(step.k() + k);
      }
    }
    dot_rows({step.q(), 0}, band, kShape, {step.o + first, 0});
  }

  const Gdn& op_;
  int head_;
  float taps_[kConvTaps][kGdnChannels];
  Step steps_[kRunTokens];
};

TANDEM_VECTORIZED void run_head(const Gdn& op, int member, int head, Scratch& scratch, SaturationCount& saturations) {
  const SequenceRows& sequence = op.batch.sequences[member];
  if (sequence.rows == 0 && sequence.replay == 0) return;
  const std::ptrdiff_t index = std::ptrdiff_t{sequence.slot} * op.slot_stride + head;
  GdnHeadState* state = op.states + index;
  GdnLogRow* log = op.batch.prefill ? nullptr : op.logs + index * op.log_rows;
  HeadRunner runner(op, head);

  if (log != nullptr) {
    for (int first = 0; first < sequence.replay; first += kRunTokens) {
      runner.advance(*state, log + first, std::min(kRunTokens, sequence.replay - first));
    }
    state = &(*scratch.take<GdnHeadState>() = *state);  // The round's own rows advance a copy.
  }
  for (int first = 0; first < sequence.rows; first += kRunTokens) {
    GdnLogRow unlogged[kRunTokens];
    GdnLogRow* inputs = log != nullptr ? log + first : unlogged;
    const int count = std::min(kRunTokens, sequence.rows - first);
    const int first_row = member * op.batch.width + first;
    for (int token = 0; token < count; ++token) runner.read(first_row + token, inputs[token]);
    runner.advance(*state, inputs, count);
    for (int token = 0; token < count; ++token) runner.write(token, first_row + token, saturations);
  }
}

}  // namespace

void gdn(const Gdn& op, Context& context) {
  context.pool.for_each(op.batch.count * op.value_heads, [&](int index, Scratch& scratch) {
    run_head(op, index / op.value_heads, index % op.value_heads, scratch, context.saturations);
  });
}

}  // namespace tandem::kernels::cpu
