#include "kernels/cuda/linear_kernel.cuh"
#include "kernels/cuda/low_bit_encodings.cuh"

namespace tandem::kernels::cuda {

template void launch_encoded<TwoBitEncoding>(const Context&, const Product&);
template void launch_encoded<TernaryEncoding<BitPairs>>(const Context&, const Product&);
template void launch_encoded<TernaryEncoding<Trits>>(const Context&, const Product&);
template void launch_encoded<TernaryEncoding<SignBits>>(const Context&, const Product&);

}  // namespace tandem::kernels::cuda
