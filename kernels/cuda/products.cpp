#include "kernels/cuda/products.hpp"

#include <algorithm>
#include <utility>

#include "kernels/cuda/linear.hpp"

namespace tandem::kernels::cuda {
namespace {

/// An input is mapped this many rows at a time, so that the scratch does not depend on the prefill's size.
constexpr int kMappedRows = 1024;

constexpr int kMostSharesOfBand = 4;  ///< When sums are handed over: the last share adds them one by one.
constexpr int kFewestShareColumns = 1024;

/// Of one launch, whose indices must fit an int. A product of more passes has one plane, however it is launched.
constexpr int kMostPasses = kMaxPlanes;
/// Several passes take so long that a handover costs next to nothing, whatever the tuner found for rounds.
constexpr int kLeastBusyPercentOfPasses = 97;

int bands_of(const Segment& segment) { return ceil_div(segment.rows, kBandOutputs); }

/// The rows of the launch that starts at row `first`. The scratch holds the mapped inputs of only one pass.
int launch_rows(const Weights& matrix, int rows, int first) {
  const int most_passes = static_cast<const PackedWeights&>(matrix).inputs.empty() ? kMostPasses : 1;
  return std::min(rows - first, most_passes * kMaxRoundRows);
}

/// Deals a matrix to the SMs, for one launch. Its segments run side by side, so they share the SMs by their rows.
class Deal {
 public:
  Deal(const Context& context, int free_sms, const Weights& matrix, int rows, int first = 0)
      : segments_(static_cast<const PackedWeights&>(matrix).segments),
        passes_(ceil_div(launch_rows(matrix, rows, first), kMaxRoundRows)) {
    for (const Segment& segment : segments_) bands_ += passes_ * bands_of(segment);
    const int sms = std::max(context.multiprocessors - free_sms, 1);
    if (matrix.role != WeightRole::kTable && !static_cast<const PackedWeights&>(matrix).interleaved) {
      const int most = std::min(kMaxPlanes / ceil_div(rows, kMaxRoundRows), matrix.columns / kColumnMultiple);
      planes_ = std::clamp(sms / bands_, 1, std::max(most, 1));
    }
    shares_ = bands_ * planes_;

    // Planes cost the product nothing, but leave SMs idle unless their count comes out even. Times are in bands.
    const int even_shares =
        std::min(sms, bands_ * std::clamp(matrix.columns / kFewestShareColumns, 1, kMostSharesOfBand));
    const double even_time = static_cast<double>(bands_) / even_shares;
    const double planes_time = static_cast<double>(ceil_div(shares_, sms)) / planes_;
    const int least_busy_percent = passes_ > 1 ? kLeastBusyPercentOfPasses : context.configuration.least_busy_percent;
    if (segments_.size() <= Products::kStreams && 100 * even_time < least_busy_percent * planes_time) {
      planes_ = 1;
      shares_ = even_shares;
    }
  }

  [[nodiscard]] int planes() const { return planes_; }

  [[nodiscard]] Cut cut(std::size_t segment) const {
    const int shares = std::max(1, shares_before(segment + 1) - shares_before(segment));
    const int bands = bands_of(segments_[segment]);
    return {passes_ * bands, Divisor(bands), Divisor(segments_[segment].row_records), Divisor(shares),
            Divisor(planes_)};
  }

  /// With a single share a segment hands nothing over, so no two segments use the same Handover.
  [[nodiscard]] int shares_before(std::size_t segment) const {
    int bands = 0;
    for (const Segment& earlier : segments_.first(segment)) bands += passes_ * bands_of(earlier);
    return shares_ * bands / bands_;
  }

 private:
  std::span<const Segment> segments_;
  int passes_;
  int bands_ = 0;
  int planes_ = 1;
  int shares_ = 0;
};

/// Of the first segment of `op.next`.
Upcoming upcoming(const Context& context, int free_sms, const Linear& op) {
  if (op.next == nullptr) return {};
  const Segment& segment = static_cast<const PackedWeights*>(op.next)->segments.front();
  const Cut cut = Deal(context, free_sms, *op.next, op.rows).cut(0);
  const int head_bytes = (context.configuration.prefetch_mib << 20) / (cut.shares.value() * kBandWarps);
  return {segment.records, segment.record_bytes, segment.rows, cut, head_bytes};
}

}  // namespace

std::size_t product_scratch_halves(const WeightSource& source) {
  if (source.role == WeightRole::kExperts) return 0;
  const bool is_table = source.role == WeightRole::kTable;
  const std::size_t expanded_rows = is_table ? 0 : product_stride(static_cast<int>(source.rows.size()));
  const std::size_t mapped_rows = source.inputs.empty() ? 0 : kMappedRows;
  return std::max(expanded_rows + mapped_rows, source.inputs.size() * kMaxRoundRows) * source.columns();
}

Products::Products(const Context& context, Cublas& cublas)
    : context_(context),
      cublas_(cublas),
      handovers_(device_memory(sizeof(Handover) * kBandWarps * context.multiprocessors)) {
  for (SideStream& side : sides_) check(cudaStreamCreateWithFlags(&side.stream, cudaStreamNonBlocking));
}

Products::~Products() {
  for (const SideStream& side : sides_) cudaStreamDestroy(side.stream);
}

Partials Products::streamed(const Linear& op, Half* scratch, HalfRows gated_out) {
  const auto& weights = static_cast<const PackedWeights&>(*op.weights);
  const int stride = product_stride(weights.rows);
  in_scratch_ = nullptr;
  const Partials result{op.scratch, stride, Deal(context_, free_sms_, weights, op.rows).planes(), op.rows * stride};
  const std::span sides(sides_.data(), std::min(sides_.size(), weights.segments.size() - 1));
  const auto mapped = [&](int input) { return HalfRows{scratch, weights.columns}.from_row(input * kMaxRoundRows); };

  for (int first = 0; first < op.rows; first += launch_rows(weights, op.rows, first)) {
    const int rows = launch_rows(weights, op.rows, first);
    const Deal deal(context_, free_sms_, weights, op.rows, first);
    const HalfRows x = op.x.from_row(first);
    for (int i = 0; i < std::ssize(weights.inputs); ++i) map_input(context_, weights.inputs[i], x, rows, mapped(i));

    if (!sides.empty()) forked_.record(context_.stream);
    for (const SideStream& side : sides) check(cudaStreamWaitEvent(side.stream, forked_.handle()));
    for (std::size_t i = 0; i < weights.segments.size(); ++i) {
      const Segment& segment = weights.segments[i];
      Context context = context_;
      if (const std::size_t turn = i % (sides.size() + 1); turn > 0) context.stream = sides[turn - 1].stream;
      const bool prefetches = i == 0 && first + rows == op.rows;
      auto* handovers = reinterpret_cast<Handover*>(handovers_.get());
      const Cut cut = deal.cut(i);
      if (cut.hands_over()) handovers += std::ptrdiff_t{kBandWarps} * deal.shares_before(i);
      launch_product(context, {.weights = segment,
                               .cut = cut,
                               .handovers = handovers,
                               .x = segment.input < 0 ? x : mapped(segment.input),
                               .tokens = rows,
                               .planes = op.scratch + std::ptrdiff_t{first} * stride,
                               .stride = stride,
                               .plane_stride = result.plane_stride,
                               .gated_out = gated_out.from_row(first),
                               .saturations = context.saturations,
                               .next = prefetches ? upcoming(context, free_sms_, op) : Upcoming{}});
    }
    for (SideStream& side : sides) {
      side.done.record(side.stream);
      check(cudaStreamWaitEvent(context_.stream, side.done.handle()));
    }
  }
  return result;
}

void Products::multiply_expanded(const Linear& op, int input, HalfRows matrix, int first_output, int outputs,
                                 HalfRows mapped) {
  const auto& weights = static_cast<const PackedWeights&>(*op.weights);
  const int stride = product_stride(weights.rows);
  const int step = input < 0 ? op.rows : kMappedRows;
  for (int row = 0; row < op.rows; row += step) {
    const int rows = std::min(step, op.rows - row);
    if (input >= 0) map_input(context_, weights.inputs[input], op.x.from_row(row), rows, mapped);
    cublas_.multiply({matrix.data, outputs, matrix.stride, input < 0 ? op.x : mapped, rows,
                      op.scratch + std::ptrdiff_t{row} * stride + first_output, stride});
  }
}

Partials Products::expanded(const Linear& op, Half* scratch) {
  const auto& weights = static_cast<const PackedWeights&>(*op.weights);
  const int stride = product_stride(weights.rows);
  const std::size_t needed_rows = stride + (weights.inputs.empty() ? 0 : kMappedRows);
  const bool fits_spare = sizeof(Half) * needed_rows * weights.columns <= op.spare.size();
  if (!fits_spare && needed_rows * weights.columns > scratch_halves_) return expanded_in_slices(op, scratch);
  const HalfRows matrix{fits_spare ? reinterpret_cast<Half*>(op.spare.data()) : scratch, weights.columns};
  const Weights* held = std::exchange(fits_spare ? in_spare_ : in_scratch_, op.weights);
  if (!op.repeats || held != op.weights) expand(context_, weights, matrix.data);
  const HalfRows mapped = matrix.from_row(stride);

  // One product for each run of segments that share their input.
  for (auto first = weights.segments.begin(); first != weights.segments.end();) {
    const int input = first->input;
    const auto end = std::find_if(first, weights.segments.end(), [&](const Segment& s) { return s.input != input; });
    const int outputs = (end == weights.segments.end() ? stride : end->first_row) - first->first_row;
    multiply_expanded(op, input, matrix.from_row(first->first_row), first->first_row, outputs, mapped);
    first = end;
  }
  return {op.scratch, stride};
}

Partials Products::expanded_in_slices(const Linear& op, Half* scratch) {
  constexpr int kSliceMultiple = 256;  // Of cuBLAS's tiles, and of the rows that share records.
  const auto& weights = static_cast<const PackedWeights&>(*op.weights);
  const int stride = product_stride(weights.rows);
  const int room = static_cast<int>(scratch_halves_ / weights.columns) - (weights.inputs.empty() ? 0 : kMappedRows);
  const int most_rows = room / kSliceMultiple * kSliceMultiple;
  if (most_rows <= 0) return streamed(op, scratch);
  const HalfRows mapped = HalfRows{scratch, weights.columns}.from_row(most_rows);
  in_scratch_ = nullptr;

  PackedWeights slice{WeightSource{}};
  for (const Segment& segment : weights.segments) {
    const int slice_rows = round_up(ceil_div(segment.rows, ceil_div(segment.rows, most_rows)), kSliceMultiple);
    for (int first = 0; first < segment.rows; first += slice_rows) {
      slice.segments = {segment};
      Segment& part = slice.segments.front();
      part.first_row = 0;
      part.rows = std::min(slice_rows, segment.rows - first);
      part.records += segment.packed_bytes(first);
      if (part.row_scales != nullptr) part.row_scales += first;
      expand(context_, slice, scratch);
      multiply_expanded(op, segment.input, {scratch, weights.columns}, segment.first_row + first, part.rows, mapped);
    }
  }
  return {op.scratch, stride};
}

}  // namespace tandem::kernels::cuda
