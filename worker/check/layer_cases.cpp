#include "worker/check/layer_cases.hpp"

#include <numeric>

#include "common/error.hpp"

namespace tandem::worker::self_check {
namespace {

constexpr int kRoundWidth = 5;

/// One sequence's Gated DeltaNet layer, whose state lasts from step to step.
class GdnRun {
 public:
  GdnRun(kernels::Backend& backend, const ShardShape& shape) : backend_(backend), space_(backend), shape_(shape) {
    const int heads = shape.value_heads;
    op_.key_heads = shape.key_heads;
    op_.value_heads = op_.slot_stride = heads;
    op_.epsilon = shape.model.rms_epsilon;
    op_.log_rows = kRoundWidth;
    op_.states = space_.zeros<kernels::GdnHeadState>(heads);
    op_.logs = space_.zeros<kernels::GdnLogRow>(std::size_t{kRoundWidth} * heads);
    Values a_log = noise(heads, 1);
    for (float& value : a_log) value -= 3;  // Heads that remember for some tens of tokens.
    std::vector<int> out_heads(heads);
    std::iota(out_heads.rbegin(), out_heads.rend(), 0);
    op_.weights = {.conv = space_.copy_of(noise(std::size_t{kConvTaps} * op_.z_column(), 2, 0.5F)),
                   .a_log = space_.copy_of(a_log),
                   .dt_bias = space_.copy_of(noise(heads, 3)),
                   .norm = space_.copy_of(noise(kGdnHeadDim, 4)),
                   .out_heads = space_.copy_of(out_heads)};
  }

  Values step(int rows, bool prefill, int replay = 0) {
    const int columns = round_up(shape_.gdn_columns(), 8);
    const int width = shape_.value_heads * kGdnHeadDim;
    position_ += replay;
    const kernels::SequenceRows sequence{.position = position_, .rows = rows, .replay = replay};
    op_.projected = {space_.copy_of(noise(std::size_t{1} * rows * columns, 5 + position_)), columns};
    op_.batch = {space_.copy_of(std::vector{sequence}), 1, rows, prefill};
    op_.scratch = space_.zeros<float>(kernels::gdn_scratch_floats(shape_.key_heads, shape_.value_heads, rows));
    op_.out = space_.half_rows(rows, width);
    backend_.gdn(op_);
    if (prefill) position_ += rows;
    return space_.take(op_.out, rows, width);
  }

 private:
  kernels::Backend& backend_;
  Workspace space_;
  const ShardShape& shape_;
  kernels::Gdn op_;
  int position_ = 0;
};

Values gdn_prefills(kernels::Backend& backend, const ShardShape& shape) {
  GdnRun gdn(backend, shape);
  gdn.step(37, true);
  return gdn.step(140, true);
}

Values gdn_rounds(kernels::Backend& backend, const ShardShape& shape) {
  GdnRun gdn(backend, shape);
  gdn.step(kRoundWidth, false);
  gdn.step(kRoundWidth, false, kRoundWidth);
  return gdn.step(kRoundWidth, false, 3);
}

Values add_and_norm(kernels::Backend& backend, const ShardShape& shape) {
  Workspace space(backend);
  const int width = shape.model.hidden_size;
  const int plane = kRoundWidth * width;
  const kernels::HalfRows out = space.half_rows(kRoundWidth, width);
  kernels::AddNorm op;
  op.update = {space.copy_of(noise(std::size_t{2} * plane, 1)), width, 2, plane};
  op.residual = space.copy_of(noise(plane, 2));
  op.norm = {space.copy_of(noise(width, 3, 0.5F)), width, shape.model.rms_epsilon};
  op.rows = kRoundWidth;
  op.out = out;
  backend.add_norm(op);
  backend.norm({out, op.norm, kRoundWidth, out});
  return space.take(out, kRoundWidth, width);
}

/// Each row's best logit and its log-probability.
Values sample_greedily(kernels::Backend& backend, const ShardShape& shape) {
  Workspace space(backend);
  const int tokens = shape.table_rows;
  const int stride = kernels::product_stride(tokens);
  const Values logits = noise(std::size_t{kRoundWidth} * stride, 1, 4);
  kernels::RowRequest greedy;
  greedy.settings.temperature = 0;
  greedy.active = true;
  kernels::Summarize summarize;
  summarize.logits = {space.copy_of(logits), stride};
  summarize.vocabulary.count = summarize.history.counts_stride = tokens;
  summarize.requests = space.copy_of(std::vector(kRoundWidth, greedy));
  summarize.rows = kRoundWidth;
  summarize.history.counts = space.zeros<int>(tokens);
  summarize.history.tokens = space.zeros<int>(kMaxRoundRows);
  summarize.cutoffs = space.zeros<float>(kRoundWidth);
  summarize.scratch = space.zeros<kernels::RowSummary>(std::size_t{kRoundWidth} * kernels::kMaxSummarySlices);
  summarize.summaries = space.zeros<kernels::RowSummary>(kRoundWidth);
  auto* picked = space.zeros<kernels::RowSample>(kRoundWidth);
  backend.sample(summarize, {nullptr, 1, summarize.requests, kRoundWidth, picked, space.zeros<int>(kRoundWidth)});

  std::vector<kernels::RowSample> samples(kRoundWidth);
  backend.download(samples.data(), picked, std::span(samples).size_bytes());
  Values values;
  for (int row = 0; row < kRoundWidth; ++row) {
    if (samples[row].token < 0 || samples[row].token >= tokens) throw Error("it drew no token");
    values.insert(values.end(), {logits[row * stride + samples[row].token], samples[row].logprob});
  }
  return values;
}

}  // namespace

std::vector<Case> layer_cases(const ShardShape& shape) {
  const auto in_shape = [&](const char* op, Values (*run)(kernels::Backend&, const ShardShape&)) {
    return same_on_both(op, [run, &shape](kernels::Backend& backend) { return run(backend, shape); });
  };
  return {in_shape("prefill Gated DeltaNet", gdn_prefills), in_shape("round Gated DeltaNet", gdn_rounds),
          in_shape("residual norm", add_and_norm), in_shape("sampling", sample_greedily)};
}

}  // namespace tandem::worker::self_check
