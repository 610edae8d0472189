#include "kernels/cuda/sealed_rows.hpp"

#include "kernels/cuda/norm.cuh"

namespace tandem::kernels::cuda {
namespace {

__device__ std::uint32_t checksum_of(const uint4& packet) {
  std::uint32_t sum = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) sum += checksum_term(word(packet, i), thread_column() + i);
  return sum;
}

__device__ uint4& thread_packet(Half* row) { return *reinterpret_cast<uint4*>(row + thread_column()); }

/// The whole block calls it, each thread with the checksum of its packet.
__device__ void seal_row(Half* row, int width, std::uint32_t checksum, std::uint32_t number) {
  checksum = block_reduce(checksum, Sum{}, 0U);
  if (threadIdx.x == 0) *reinterpret_cast<std::uint32_t*>(row + width) = checksum + number;
}

/// Reads sealed rows. Over the block, the checksums of all packets read, less the seals of their rows, come to zero.
class Reader {
 public:
  __device__ Reader(const Delivery& delivery, int width) : delivery_(delivery), width_(width) {}

  __device__ uint4 read(int rank, int index) {
    const Half* row = delivery_.rows[rank] + std::ptrdiff_t{index} * sealed_stride(width_);
    const uint4 packet = *reinterpret_cast<const uint4*>(row + thread_column());
    if (threadIdx.x == 0) balance_ += delivery_.number - *reinterpret_cast<const std::uint32_t*>(row + width_);
    balance_ += checksum_of(packet);
    return packet;
  }

  /// The whole block calls it.
  __device__ void check_seals() const {
    if (block_reduce(balance_, Sum{}, 0U) != 0 && threadIdx.x == 0) *delivery_.damaged = 1;
  }

 private:
  const Delivery& delivery_;
  int width_;
  std::uint32_t balance_ = 0;
};

__global__ void __launch_bounds__(kMaxRowThreads)
    seal_update_kernel(AddNorm op, HalfRows out, std::uint32_t number, unsigned long long* saturations) {
  Half* row = out.row(blockIdx.x);
  std::uint32_t checksum = 0;
  if (thread_column() < op.norm.width) {
    const uint4 packet = narrow(Columns::load(op.update, blockIdx.x, thread_column()), saturations);
    thread_packet(row) = packet;
    checksum = checksum_of(packet);
  }
  seal_row(row, op.norm.width, checksum, number);
}

__global__ void __launch_bounds__(kMaxRowThreads)
    add_norm_delivered_kernel(AddNorm op, const __grid_constant__ Delivery updates, bool seals_output,
                              unsigned long long* saturations) {
  Reader reader(updates, op.norm.width);
  add_and_normalize_row(op, blockIdx.x, saturations, [&] {
    Columns sum{};
#pragma unroll
    for (int rank = 0; rank < kMaxRanks; ++rank) {
      if (rank < updates.ranks) sum += widen(reader.read(rank, blockIdx.x));
    }
    return sum;
  });
  reader.check_seals();
  if (!seals_output) return;
  Half* row = op.out.row(blockIdx.x);
  const std::uint32_t checksum = thread_column() < op.norm.width ? checksum_of(thread_packet(row)) : 0;
  seal_row(row, op.norm.width, checksum, updates.number + 1);
}

__global__ void __launch_bounds__(kMaxRowThreads)
    join_shares_kernel(HalfRows out, int width, const __grid_constant__ Delivery shares, int share_rows) {
  const int row = blockIdx.x;
  Reader reader(shares, width);
  if (thread_column() < width) thread_packet(out.row(row)) = reader.read(row / share_rows, row % share_rows);
  reader.check_seals();
}

}  // namespace

void seal_update(const Context& context, const AddNorm& op, Half* out, std::uint32_t number) {
  launch(context, seal_update_kernel, block_per_row(op.rows, op.norm.width), op,
         HalfRows{out, sealed_stride(op.norm.width)}, number, context.saturations);
}

void add_norm_delivered(const Context& context, const AddNorm& op, const Delivery& updates, bool seals_output) {
  launch(context, add_norm_delivered_kernel, block_per_row(op.rows, op.norm.width), op, updates, seals_output,
         context.saturations);
}

void join_shares(const Context& context, const AddNorm& op, const Delivery& shares, int share_rows) {
  launch(context, join_shares_kernel, block_per_row(op.rows, op.norm.width), op.out, op.norm.width, shares, share_rows);
}

}  // namespace tandem::kernels::cuda
