#pragma once

#include <memory>

#include "kernels/cuda/runtime.hpp"
#include "kernels/views.hpp"

namespace tandem::kernels::cuda {

/// y = x matrix^T, with FP32 sums.
struct HalfProduct {
  const Half* matrix = nullptr;  ///< [outputs, columns].
  int outputs = 0;
  int columns = 0;
  HalfRows x;
  int rows = 0;
  float* y = nullptr;
  int y_stride = 0;
};

/// The large products of a prefill and of the vision tower.
class Cublas {
 public:
  explicit Cublas(cudaStream_t stream);
  ~Cublas();

  void multiply(const HalfProduct& op);

 private:
  struct Library;
  std::unique_ptr<Library> library_;
};

}  // namespace tandem::kernels::cuda
