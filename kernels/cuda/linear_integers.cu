#include "kernels/cuda/coded_encodings.cuh"
#include "kernels/cuda/linear_kernel.cuh"

namespace tandem::kernels::cuda {

template void launch_encoded<GroupedEncoding<IntegerLevels<2>>>(const Context&, const Product&);
template void launch_encoded<GroupedEncoding<IntegerLevels<4>>>(const Context&, const Product&);
template void launch_encoded<GroupedEncoding<IntegerLevels<5>>>(const Context&, const Product&);
template void launch_encoded<GroupedEncoding<IntegerLevels<6>>>(const Context&, const Product&);

}  // namespace tandem::kernels::cuda
