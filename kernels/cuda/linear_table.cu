#include "kernels/cuda/linear_kernel.cuh"
#include "kernels/cuda/table_encoding.cuh"

namespace tandem::kernels::cuda {

template void launch_encoded<TableEncoding>(const Context&, const Product&);

}  // namespace tandem::kernels::cuda
