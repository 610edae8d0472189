#include "kernels/cuda/device_math.cuh"
#include "kernels/cuda/ops.hpp"
#include "kernels/cuda/packed_weights.hpp"

namespace tandem::kernels::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kThreadOutputs = 4;

__global__ void swiglu_kernel(Partials product, int outputs, bool interleaved, HalfRows out,
                              unsigned long long* saturations) {
  const int row = blockIdx.y;
  const int column = (blockIdx.x * kThreads + threadIdx.x) * kThreadOutputs;
  if (column >= outputs) return;
  const auto first = Floats<4>::load(product, row, interleaved ? 2 * column : column);
  const auto second = Floats<4>::load(product, row, interleaved ? 2 * column + 4 : outputs + column);
  const Floats<4> gate = interleaved ? Floats<4>{first[0], first[2], second[0], second[2]} : first;
  Floats<4> up = interleaved ? Floats<4>{first[1], first[3], second[1], second[3]} : second;
#pragma unroll
  for (int i = 0; i < kThreadOutputs; ++i) up[i] *= silu(gate[i]);
  *reinterpret_cast<uint2*>(out.row(row) + column) = narrow(up, saturations);
}

}  // namespace

void swiglu(const Context& context, const GatedLinear& op, const Partials& product) {
  const auto& weights = static_cast<const PackedWeights&>(*op.product.weights);
  const int outputs = weights.rows / 2;
  launch(context, swiglu_kernel, {dim3(ceil_div(outputs, kThreads * kThreadOutputs), op.product.rows), kThreads},
         product, outputs, weights.interleaved, op.out, context.saturations);
}

}  // namespace tandem::kernels::cuda
