#include "kernels/cuda/float_encodings.cuh"
#include "kernels/cuda/linear_kernel.cuh"

namespace tandem::kernels::cuda {

template void launch_encoded<Fp4Encoding>(const Context&, const Product&, int);
template void launch_encoded<Fp8Encoding>(const Context&, const Product&, int);

}  // namespace tandem::kernels::cuda
