#include "kernels/cuda/host_table.hpp"
#include "kernels/cuda/mma.cuh"

namespace tandem::kernels::cuda {
namespace {

static_assert(HostTable::kSlab == kSlabRows);

constexpr int kGatherThreads = 256;

/// Block y serves token y. Each thread copies 16 bytes, so that a whole slab crosses the bus in one round trip.
__global__ void gather_slabs_kernel(HostTable::Slabs slabs, const int* tokens, int first_token,
                                    HostTable::Batch* batch) {
  const int place = blockIdx.y;
  const int index = blockIdx.x * kGatherThreads + threadIdx.x;
  const int row = tokens[place] - first_token;
  const bool has_row = row >= 0 && row < slabs.rows;
  if (index == 0) batch->rows[place] = has_row ? place * kSlabRows + row % kSlabRows : -1;
  if (!has_row) return;
  if (index < kSlabRows) batch->scales[place][index] = slabs.scales(row)[index];
  const int words = slabs.slab_bytes / sizeof(uint4);
  if (index >= words) return;
  reinterpret_cast<uint4*>(batch + 1)[place * words + index] =
      reinterpret_cast<const uint4*>(slabs.records(row))[index];
}

}  // namespace

void gather_slabs(const Context& context, const HostTable::Slabs& slabs, const int* tokens, int first_token, int count,
                  HostTable::Batch* batch) {
  const int blocks = ceil_div<int>(slabs.slab_bytes, kGatherThreads * sizeof(uint4));
  launch(context, gather_slabs_kernel, {dim3(blocks, count), kGatherThreads}, slabs, tokens, first_token, batch);
}

}  // namespace tandem::kernels::cuda
