#include "kernels/cuda/cublas.hpp"

#include <cublas_v2.h>
#include <fmt/format.h>

#include <type_traits>

#include "common/os/shared_library.hpp"

namespace tandem::kernels::cuda {
namespace {

// The header overloads these names, so their types cannot be taken from there.
using GemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void*,
                              const void*, cudaDataType, int, const void*, cudaDataType, int, const void*, void*,
                              cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t);
using StridedGemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void*,
                                     const void*, cudaDataType, int, long long, const void*, cudaDataType, int,
                                     long long, const void*, void*, cudaDataType, int, long long, int,
                                     cublasComputeType_t, cublasGemmAlgo_t);

}  // namespace

struct Cublas::Library {
  SharedLibrary file{{"libcublas.so.12", "libcublas.so.13"},
                     "install cuBLAS 12 (13 does not run on Volta) and put its folder on LD_LIBRARY_PATH"};
  GemmEx* gemm = file.function<GemmEx>("cublasGemmEx");
  StridedGemmEx* strided_gemm = file.function<StridedGemmEx>("cublasGemmStridedBatchedEx");
  decltype(&cublasDestroy_v2) destroy = file.function<decltype(cublasDestroy_v2)>("cublasDestroy_v2");
  cublasHandle_t handle = nullptr;

  void require(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    const auto describe = file.function<decltype(cublasGetStatusString)>("cublasGetStatusString");
    throw Error(fmt::format("cuBLAS failed: {}{}", describe(status),
                            status == CUBLAS_STATUS_ARCH_MISMATCH ? "; Volta needs cuBLAS 12" : ""));
  }
};

Cublas::Cublas(cudaStream_t stream) : library_(std::make_unique<Library>()) {
  library_->require(library_->file.function<decltype(cublasCreate_v2)>("cublasCreate_v2")(&library_->handle));
  library_->require(
      library_->file.function<decltype(cublasSetStream_v2)>("cublasSetStream_v2")(library_->handle, stream));
}

Cublas::~Cublas() { library_->destroy(library_->handle); }

void Cublas::multiply(const HalfProduct& op) {
  const float one = 1;
  const float zero = 0;
  // In cuBLAS's column-major terms, y^T = W x^T.
  library_->require(library_->gemm(library_->handle, CUBLAS_OP_T, CUBLAS_OP_N, op.outputs, op.rows, op.columns, &one,
                                   op.matrix, CUDA_R_16F, op.columns, op.x.data, CUDA_R_16F, op.x.stride, &zero, op.y,
                                   CUDA_R_32F, op.y_stride, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

template <typename T>
void Cublas::multiply(const StackedProduct& op, const Stack<T>& y) {
  const float beta = op.accumulate ? 1 : 0;
  library_->require(library_->strided_gemm(library_->handle, CUBLAS_OP_T, CUBLAS_OP_N, op.outputs, op.rows, op.columns,
                                           &op.scale, op.matrix.data, CUDA_R_16F, op.matrix.stride, op.matrix.pitch,
                                           op.x.data, CUDA_R_16F, op.x.stride, op.x.pitch, &beta, y.data,
                                           std::is_same_v<T, Half> ? CUDA_R_16F : CUDA_R_32F, y.stride, y.pitch,
                                           op.count, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

template void Cublas::multiply(const StackedProduct&, const Stack<Half>&);
template void Cublas::multiply(const StackedProduct&, const Stack<float>&);

}  // namespace tandem::kernels::cuda
