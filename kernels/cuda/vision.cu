// The vision tower's row-wise ops.
#include "kernels/cuda/norm.cuh"
#include "kernels/cuda/vision_ops.hpp"
#include "kernels/vision_math.hpp"

namespace tandem::kernels::cuda {
namespace {

constexpr int kThreads = 128;

/// A thread has 8 columns of row blockIdx.x.
Grid grid_over(int rows, int width) { return {dim3(rows, ceil_div(width, kThreads * kThreadColumns)), kThreads}; }

__device__ int first_column() { return static_cast<int>(blockIdx.y) * kThreads * kThreadColumns + thread_column(); }

__device__ void store_columns(const HalfRows& out, int column, const Columns& x, unsigned long long* saturations) {
  *reinterpret_cast<uint4*>(out.row(blockIdx.x) + column) = narrow(x, saturations);
}

__global__ void cut_patches_kernel(CutPatches op) {
  const int column = first_column();
  if (column >= kPatchValues) return;
  const PatchPlace place = place_of(op.run, blockIdx.x);
  Columns x;
#pragma unroll
  for (int i = 0; i < kThreadColumns; ++i) x[i] = patch_value(op, place, column + i);
  store_columns(op.out, column, x, nullptr);
}

__global__ void add_positions_kernel(AddPositions op) {
  const int column = first_column();
  if (column >= op.width) return;
  const PatchPlace place = place_of(op.run, blockIdx.x);
  float* mine = op.x + std::size_t{blockIdx.x} * op.width + column;
  Columns x = Columns::load(mine);
#pragma unroll
  for (int i = 0; i < kThreadColumns; ++i) x[i] += position_value(op, place, column + i);
  x.store(mine);
}

__global__ void add_bias_kernel(AddBias op) {
  const int column = first_column();
  if (column >= op.width) return;
  float* mine = op.x + std::size_t{blockIdx.x} * op.width + column;
  Columns x = Columns::load(mine);
  x += Columns::load(op.bias + column);
  x.store(mine);
}

__global__ void __launch_bounds__(kMaxRowThreads) layer_norm_kernel(LayerNorm op, unsigned long long* saturations) {
  const int column = thread_column();
  const bool has_columns = column < op.width;
  Columns x = has_columns ? Columns::load(op.x + std::size_t{blockIdx.x} * op.width + column) : Columns{};
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kThreadColumns; ++i) sum += x[i];
  const float mean = block_reduce(sum, Sum{}, 0.0F) / static_cast<float>(op.width);
#pragma unroll
  for (int i = 0; i < kThreadColumns; ++i) x[i] = has_columns ? x[i] - mean : 0;
  x *= rsqrtf(block_reduce(x.sum_of_squares(), Sum{}, 0.0F) / static_cast<float>(op.width) + op.epsilon);
  if (!has_columns) return;
  const Columns weight = Columns::load(op.weight + column);
  const Columns bias = Columns::load(op.bias + column);
#pragma unroll
  for (int i = 0; i < kThreadColumns; ++i) x[i] = fmaf(x[i], weight[i], bias[i]);
  store_columns(op.out, column, x, saturations);
}

__global__ void gelu_kernel(Gelu op, unsigned long long* saturations) {
  const int column = first_column();
  if (column >= op.x.width) return;
  Columns x = Columns::load(op.x.data + std::size_t{blockIdx.x} * op.x.width + column);
  x += Columns::load(op.x.bias + column);
#pragma unroll
  for (int i = 0; i < kThreadColumns; ++i) {
    x[i] = op.form == GeluForm::kTanh ? x[i] * sigmoid(gelu_logit(x[i])) : erf_gelu(x[i]);
  }
  store_columns(op.out, column, x, saturations);
}

class CudaVisionOps final : public VisionOps {
 public:
  CudaVisionOps(const Context& context, Cublas& cublas) : context_(context), cublas_(cublas) {}

  void cut_patches(const CutPatches& op) override {
    launch(context_, cut_patches_kernel, grid_over(op.run.count, kPatchValues), op);
  }
  void multiply(const DenseProduct& op) override {
    cublas_.multiply({op.matrix, op.outputs, op.columns, op.x, op.rows, op.out, op.outputs});
  }
  void add_positions(const AddPositions& op) override {
    launch(context_, add_positions_kernel, grid_over(op.run.count, op.width), op);
  }
  void add_bias(const AddBias& op) override { launch(context_, add_bias_kernel, grid_over(op.rows, op.width), op); }
  void layer_norm(const LayerNorm& op) override {
    launch(context_, layer_norm_kernel, block_per_row(op.rows, op.width), op, context_.saturations);
  }
  void gelu(const Gelu& op) override {
    launch(context_, gelu_kernel, grid_over(op.rows, op.x.width), op, context_.saturations);
  }
  void store_patches(const StorePatches& op) override { cuda::store_patches(context_, op); }
  void attend(const AttendPatches& op) override { attend_patches(context_, op); }

 private:
  const Context& context_;
  Cublas& cublas_;
};

}  // namespace

std::unique_ptr<VisionOps> make_vision_ops(const Context& context, Cublas& cublas) {
  return std::make_unique<CudaVisionOps>(context, cublas);
}

}  // namespace tandem::kernels::cuda
