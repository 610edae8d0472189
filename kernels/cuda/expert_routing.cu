// Chooses each row's experts, sorts the pairs into groups, and maps their inputs where a file asks for that.
#include "kernels/cuda/experts.hpp"
#include "kernels/cuda/input_map.cuh"

namespace tandem::kernels::cuda {
namespace {

constexpr int kWarps = 16;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kLaneExperts = ExpertConfig::kMostExperts / kWarpSize;
static_assert(kThreads > ExpertConfig::kMostExperts && ExpertConfig::kMostChosen < kWarpSize);

/// A row's logits in a warp's registers. Lower lanes have lower ids.
struct Logits {
  Floats<kLaneExperts> routed{};
  float shared = 0;

  /// Adds the planes in order, with many loads in flight.
  __device__ Logits(const Partials& logits, int row, int experts) {
    constexpr int kInFlight = 8;
    const int first_id = lane_id() * kLaneExperts < experts ? lane_id() * kLaneExperts : 0;
    for (int first = 0; first < logits.planes; first += kInFlight) {
      Floats<kLaneExperts> routed_parts[kInFlight] = {};
      float shared_parts[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i >= logits.planes) continue;
        const float* plane = logits.row(row) + (first + i) * logits.plane_stride;
        routed_parts[i] = Floats<kLaneExperts>::load(plane + first_id);
        shared_parts[i] = plane[experts];
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        routed += routed_parts[i];
        shared += shared_parts[i];
      }
    }
  }
};

/// A warp takes one row, and lane i ends up with its choice i.
__device__ void choose(const Route& op, int row) {
  const Routing& routing = op.routing;
  const auto [count, chosen] = routing.experts;
  const Batch& batch = op.batch;
  const bool is_padding =
      row > 0 && batch.sequences != nullptr && row % batch.width >= batch.sequences[row / batch.width].rows;
  const Logits logits(op.logits, is_padding ? 0 : row, count);
  std::uint32_t keys[kLaneExperts];  // 0 for an expert that is taken, or that does not exist.
#pragma unroll
  for (int i = 0; i < kLaneExperts; ++i) {
    keys[i] = lane_id() * kLaneExperts + i < count ? max(to_ordered(logits.routed[i]), 1U) : 0;
  }

  int id = count;
  float logit = -INFINITY;
  for (int choice = 0; choice < chosen; ++choice) {
    std::uint32_t own_best = 0;
#pragma unroll
    for (const std::uint32_t key : keys) own_best = max(own_best, key);
    int place = 0;
#pragma unroll
    for (int i = kLaneExperts - 1; i >= 0; --i) place = keys[i] == own_best ? i : place;
    const std::uint32_t best = warp_reduce(own_best, Max{});
    const int owner = __ffs(__ballot_sync(kAllLanes, own_best == best)) - 1;
#pragma unroll
    for (int i = 0; i < kLaneExperts; ++i) keys[i] = lane_id() == owner && i == place ? 0 : keys[i];
    const int best_id = owner * kLaneExperts + __shfl_sync(kAllLanes, place, owner);
    if (lane_id() == choice) id = best_id, logit = from_ordered(best);
  }

  const float share = expf(logit - __shfl_sync(kAllLanes, logit, 0));
  const float total = warp_reduce(share, Sum{});
  if (lane_id() > chosen) return;
  routing.ids()[lane_id() * routing.rows + row] = id;
  routing.weights()[lane_id() * routing.rows + row] = lane_id() < chosen ? share / total : sigmoid(logits.shared);
}

/// A counting sort by one block. Groups and their pairs come in whatever order the threads do.
__device__ void sort_into_groups(const Routing& routing, const Groups& groups) {
  __shared__ int places[kThreads];  // By expert: first the count of its pairs, then where its next one goes.
  __shared__ int group_count;
  places[threadIdx.x] = 0;
  if (threadIdx.x == 0) group_count = 0;
  __syncthreads();
#pragma unroll 4
  for (int pair = threadIdx.x; pair < routing.pairs(); pair += kThreads) atomicAdd(&places[routing.ids()[pair]], 1);
  __syncthreads();

  if (const int pairs = places[threadIdx.x]; pairs > 0) {
    const int count = ceil_div(pairs, groups.size);
    const int first = atomicAdd(&group_count, count);
    places[threadIdx.x] = first * groups.size;
#pragma unroll 1
    for (int i = 0; i < count; ++i) groups.experts[first + i] = threadIdx.x;
#pragma unroll 1
    for (int i = pairs; i < count * groups.size; ++i) groups.pairs[first * groups.size + i] = -1;
  }
  __syncthreads();
#pragma unroll 4
  for (int pair = threadIdx.x; pair < routing.pairs(); pair += kThreads) {
    groups.pairs[atomicAdd(&places[routing.ids()[pair]], 1)] = pair;
  }
  for (int group = group_count + threadIdx.x; group < groups.most; group += kThreads) groups.experts[group] = -1;
}

/// A round has so few rows that one block does both.
__global__ void __launch_bounds__(kThreads, 1)
    route_kernel(const __grid_constant__ Route op, Groups groups, bool chooses, bool sorts) {
  if (chooses) {
    for (int row = blockIdx.x * kWarps + warp_id(); row < op.routing.rows; row += gridDim.x * kWarps) choose(op, row);
  }
  if (sorts) sort_into_groups(op.routing, groups);
}

/// Blocks: x is the pair, y its run of `count` columns.
__global__ void __launch_bounds__(kMostMapThreads)
    map_pairs_kernel(const __grid_constant__ ExpertLinear op, const ExpertMatrix* matrices, HalfRows out, int count,
                     unsigned long long* saturations) {
  const int pair = blockIdx.x;
  map_columns(matrices[op.routing.ids()[pair]].input, op.x.row(pair % op.x_rows()), out.row(pair), blockIdx.y * count,
              count, saturations);
}

}  // namespace

void route(const Context& context, const Route& op) {
  const Groups groups(op.routing);
  const bool is_split = op.routing.rows > 2 * kWarps;
  if (is_split)
    launch(context, route_kernel, {dim3(ceil_div(op.routing.rows, kWarps)), kThreads}, op, groups, true, false);
  launch(context, route_kernel, {dim3(1), kThreads}, op, groups, !is_split, true);
}

void map_pairs(const Context& context, const ExpertLinear& op, const PackedExperts& experts) {
  int count = 0;
  for (const DeviceInputMap& input : experts.inputs()) count = std::max(count, map_block_columns(input));
  launch(context, map_pairs_kernel, map_grid(dim3(op.routing.pairs(), experts.columns / count), count), op,
         experts.matrices(), HalfRows{op.mapped, experts.columns}, count, context.saturations);
}

}  // namespace tandem::kernels::cuda
