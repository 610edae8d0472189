#include "kernels/cuda/cublas.hpp"

#include <cublas_v2.h>
#include <fmt/format.h>

#include "common/os/shared_library.hpp"

namespace tandem::kernels::cuda {
namespace {

// The header overloads this name, so its type cannot be taken from there.
using GemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void*,
                              const void*, cudaDataType, int, const void*, cudaDataType, int, const void*, void*,
                              cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t);

}  // namespace

struct Cublas::Library {
  SharedLibrary file{{"libcublas.so.12", "libcublas.so.13"},
                     "install cuBLAS 12 (13 does not run on Volta) and put its folder on LD_LIBRARY_PATH"};
  GemmEx* gemm = file.function<GemmEx>("cublasGemmEx");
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

}  // namespace tandem::kernels::cuda
