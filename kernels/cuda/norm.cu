#include "kernels/cuda/norm.cuh"
#include "kernels/cuda/ops.hpp"

namespace tandem::kernels::cuda {
namespace {

__global__ void __launch_bounds__(kMaxRowThreads) add_norm_kernel(AddNorm op, unsigned long long* saturations) {
  add_and_normalize_row(op, blockIdx.x, saturations,
                        [&] { return Columns::load(op.update, blockIdx.x, thread_column()); });
}

__global__ void __launch_bounds__(kMaxRowThreads) norm_kernel(Norm op, unsigned long long* saturations) {
  normalize_row(op.norm, op.out.row(blockIdx.x), saturations,
                [&] { return widen(*reinterpret_cast<const uint4*>(op.x.row(blockIdx.x) + thread_column())); });
}

__global__ void __launch_bounds__(kMaxRowThreads) copy_rows_kernel(CopyRows op) {
  const int row = blockIdx.x;
  const int from = op.from_rows != nullptr ? op.from_rows[row] : row;
  const int to = op.to_rows != nullptr ? op.to_rows[row] : row;
  if (from < 0 || to < 0 || thread_column() >= op.width) return;
  *reinterpret_cast<uint4*>(op.to.row(to) + thread_column()) =
      *reinterpret_cast<const uint4*>(op.from.row(from) + thread_column());
}

}  // namespace

void add_norm(const Context& context, const AddNorm& op) {
  launch(context, add_norm_kernel, block_per_row(op.rows, op.norm.width), op, context.saturations);
}

void norm(const Context& context, const Norm& op) {
  launch(context, norm_kernel, block_per_row(op.rows, op.norm.width), op, context.saturations);
}

void copy_rows(const Context& context, const CopyRows& op) {
  launch(context, copy_rows_kernel, block_per_row(op.rows, op.width), op);
}

}  // namespace tandem::kernels::cuda
