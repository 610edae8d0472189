#include "kernels/cuda/float_encodings.cuh"
#include "kernels/cuda/linear_kernel.cuh"

namespace tandem::kernels::cuda {

template void launch_encoded<Fp4Encoding>(const Context&, const Product&);
template void launch_encoded<Fp8Encoding>(const Context&, const Product&);

}  // namespace tandem::kernels::cuda
