#include "kernels/cuda/experts.hpp"

#include <algorithm>
#include <vector>

namespace tandem::kernels::cuda {
namespace {

/// While an expert has so few rows on average, reading its weights takes longer than decoding them for each group.
constexpr int kMostSmallGroupRows = 10;

int group_size(const Routing& routing) {
  const bool has_few_rows = routing.rows * routing.experts.chosen <= kMostSmallGroupRows * routing.experts.count;
  return routing.rows <= kMaxRoundRows || has_few_rows ? kSmallGroup : kLargeGroup;
}

/// Every expert that has pairs may have a last group of a single one.
int most_groups(const Routing& routing, int size) {
  const int routed_pairs = routing.rows * routing.experts.chosen;
  const int used = std::min(routing.experts.count, routed_pairs);
  return used + (routed_pairs - used) / size + ceil_div(routing.rows, size);
}

}  // namespace

Groups::Groups(const Routing& routing)
    : size(group_size(routing)), most(most_groups(routing, size)), experts(routing.lists()), pairs(experts + most) {}

PackedExperts::PackedExperts(const Context& context, const WeightSource& source, std::unique_ptr<Weights> stack)
    : Weights(source), stack_(std::move(stack)), matrices_(device_memory(sizeof(ExpertMatrix) * source.experts)) {
  std::vector<ExpertMatrix> matrices;
  for (const Segment& segment : this->stack().segments) {
    for (int row = 0; row < segment.rows; row += rows / source.experts) {
      matrices.push_back({.records = segment.records + segment.packed_bytes(row),
                          .row_scales = segment.row_scales != nullptr ? segment.row_scales + row : nullptr,
                          .step_bytes = segment.record_bytes * segment.row_records / (columns / kColumnMultiple),
                          .encoding = expert_encoding(segment.type),
                          .alphabet = segment.alphabet,
                          .input = segment.input < 0 ? DeviceInputMap{} : inputs()[segment.input]});
    }
  }
  // The runtime has read pageable memory by the time it returns.
  check(cudaMemcpyAsync(matrices_.get(), matrices.data(), std::span(matrices).size_bytes(), cudaMemcpyHostToDevice,
                        context.stream));
}

void expert_linear(const Context& context, const ExpertLinear& op) {
  const auto& experts = static_cast<const PackedExperts&>(*op.weights);
  const bool is_mapped = !experts.inputs().empty();
  if (is_mapped) map_pairs(context, op, experts);
  const ExpertProduct product{.op = op,
                              .groups = Groups(op.routing),
                              .matrices = experts.matrices(),
                              .outputs = op.outputs(),
                              .steps = experts.columns / kColumnMultiple,
                              .x = is_mapped ? HalfRows{op.mapped, experts.columns} : op.x,
                              .x_rows = is_mapped ? op.routing.pairs() : op.x_rows(),
                              .saturations = context.saturations};
  product.groups.size == kSmallGroup ? launch_small_groups(context, product) : launch_large_groups(context, product);
}

}  // namespace tandem::kernels::cuda
