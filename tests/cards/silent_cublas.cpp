// Stands in for a cuBLAS that reports success and computes nothing.

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
int cublasCreate_v2() { return 0; }
int cublasDestroy_v2() { return 0; }
int cublasSetStream_v2() { return 0; }
int cublasGemmEx() { return 0; }
int cublasGemmStridedBatchedEx() { return 0; }
}
// NOLINTEND(readability-identifier-naming)
