#include "kernels/cuda/linear_kernel.cuh"

namespace tandem::kernels::cuda {

template void launch_encoded<AffineEncoding<4>>(const Context&, const Product&);
template void launch_encoded<AffineEncoding<5>>(const Context&, const Product&);
template void launch_encoded<SixBitEncoding>(const Context&, const Product&);
template void launch_encoded<EightBitEncoding>(const Context&, const Product&);
template void launch_encoded<HalfEncoding>(const Context&, const Product&);

}  // namespace tandem::kernels::cuda
