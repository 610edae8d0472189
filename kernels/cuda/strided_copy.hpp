// The two ways to carry out a StridedCopy.
#pragma once

#include "kernels/backend.hpp"
#include "kernels/cuda/runtime.hpp"

namespace tandem::kernels::cuda {

/// Leaves the copy to the driver. That takes a call for each row if a pitch is 2 GiB or more, as in a large KV pool.
void queue_transfer(const StridedCopy& op, cudaStream_t stream);

/// Within the GPU this is one kernel, whatever the pitch, and it never queues behind the copy engines' transfers.
void copy_strided(const Context& context, const StridedCopy& op);

}  // namespace tandem::kernels::cuda
