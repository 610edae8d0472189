#include "kernels/cuda/grid_encodings.cuh"
#include "kernels/cuda/linear_kernel.cuh"

namespace tandem::kernels::cuda {

template void launch_encoded<WideGridEncoding>(const Context&, const Product&);
template void launch_encoded<NarrowGridEncoding>(const Context&, const Product&);
template void launch_encoded<ThreeBitEncoding>(const Context&, const Product&);

}  // namespace tandem::kernels::cuda
