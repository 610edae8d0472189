#include "kernels/cuda/products.hpp"

#include <algorithm>

#include "kernels/cuda/linear.hpp"

namespace tandem::kernels::cuda {
namespace {

/// An input is mapped this many rows at a time, so that the scratch does not depend on the prefill's size.
constexpr int kMappedRows = 1024;

int planes_for(const Context& context, const Weights& weights, int rows) {
  if (weights.role == WeightRole::kTable || static_cast<const PackedWeights&>(weights).interleaved) return 1;
  const int blocks = context.configuration.blocks_per_sm * context.multiprocessors;
  const int most = std::min(kMaxPlanes / ceil_div(rows, kMaxRoundRows), weights.columns / kColumnMultiple);
  return std::clamp(blocks / ceil_div(weights.rows, kBlockOutputs), 1, std::max(most, 1));
}

/// Of the first segment of `op.next`.
Streams next_streams(const Context& context, const Linear& op) {
  if (op.next == nullptr) return {};
  const Segment& segment = static_cast<const PackedWeights*>(op.next)->segments.front();
  const int planes = planes_for(context, *op.next, op.rows);
  const int count = ceil_div(segment.rows, kWarpOutputs) * planes;
  const int head_bytes =
      std::min((context.configuration.prefetch_mib << 20) / count, segment.row_records / planes * segment.record_bytes);
  return {segment.records, segment.record_bytes, segment.row_records, planes, count, head_bytes};
}

}  // namespace

std::size_t product_scratch_halves(const WeightSource& source) {
  const bool is_table = source.role == WeightRole::kTable;
  const std::size_t expanded_rows = is_table ? 0 : product_stride(static_cast<int>(source.rows.size()));
  const std::size_t mapped_rows = source.inputs.empty() ? 0 : kMappedRows;
  return std::max(expanded_rows + mapped_rows, source.inputs.size() * kMaxRoundRows) * source.columns();
}

Products::Products(const Context& context, Cublas& cublas) : context_(context), cublas_(cublas) {
  for (SideStream& side : sides_) check(cudaStreamCreateWithFlags(&side.stream, cudaStreamNonBlocking));
}

Products::~Products() {
  for (const SideStream& side : sides_) cudaStreamDestroy(side.stream);
}

Partials Products::streamed(const Linear& op, Half* scratch, HalfRows gated_out) {
  const auto& weights = static_cast<const PackedWeights&>(*op.weights);
  const int stride = product_stride(weights.rows);
  const Partials result{op.scratch, stride, planes_for(context_, weights, op.rows), op.rows * stride};
  const std::span sides(sides_.data(), std::min(sides_.size(), weights.segments.size() - 1));
  const auto mapped = [&](int input) { return HalfRows{scratch, weights.columns}.from_row(input * kMaxRoundRows); };

  for (int first = 0; first < op.rows; first += kMaxRoundRows) {
    const int rows = std::min(kMaxRoundRows, op.rows - first);
    const HalfRows x = op.x.from_row(first);
    for (int i = 0; i < std::ssize(weights.inputs); ++i) map_input(context_, weights.inputs[i], x, rows, mapped(i));

    if (!sides.empty()) forked_.record(context_.stream);
    for (const SideStream& side : sides) check(cudaStreamWaitEvent(side.stream, forked_.handle()));
    for (std::size_t i = 0; i < weights.segments.size(); ++i) {
      const Segment& segment = weights.segments[i];
      Context context = context_;
      if (const std::size_t turn = i % (sides.size() + 1); turn > 0) context.stream = sides[turn - 1].stream;
      const bool prefetches = i == 0 && first + rows == op.rows;
      launch_product(
          context,
          {segment, segment.input < 0 ? x : mapped(segment.input), rows, op.scratch + std::ptrdiff_t{first} * stride,
           stride, result.plane_stride, gated_out.from_row(first), context.saturations,
           prefetches ? next_streams(context, op) : Streams{}},
          result.planes);
    }
    for (SideStream& side : sides) {
      side.done.record(side.stream);
      check(cudaStreamWaitEvent(context_.stream, side.done.handle()));
    }
  }
  return result;
}

Partials Products::expanded(const Linear& op, Half* scratch) {
  const auto& weights = static_cast<const PackedWeights&>(*op.weights);
  expand(context_, weights, scratch);
  const int stride = product_stride(weights.rows);
  const HalfRows matrix{scratch, weights.columns};
  const HalfRows mapped = matrix.from_row(stride);

  // One product for each run of segments that share their input.
  for (auto first = weights.segments.begin(); first != weights.segments.end();) {
    const int input = first->input;
    const auto end = std::find_if(first, weights.segments.end(), [&](const Segment& s) { return s.input != input; });
    const int outputs = (end == weights.segments.end() ? stride : end->first_row) - first->first_row;
    const int step = input < 0 ? op.rows : kMappedRows;
    for (int row = 0; row < op.rows; row += step) {
      const int rows = std::min(step, op.rows - row);
      if (input >= 0) map_input(context_, weights.inputs[input], op.x.from_row(row), rows, mapped);
      cublas_.multiply({matrix.row(first->first_row), outputs, weights.columns, input < 0 ? op.x : mapped, rows,
                        op.scratch + std::ptrdiff_t{row} * stride + first->first_row, stride});
    }
    first = end;
  }
  return {op.scratch, stride};
}

}  // namespace tandem::kernels::cuda
