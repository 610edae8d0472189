#pragma once

#include <memory>

#include "kernels/cuda/runtime.hpp"
#include "kernels/vision.hpp"

namespace tandem::kernels::cuda {

/// The large products of a prefill and of the vision tower.
class Cublas {
 public:
  explicit Cublas(cudaStream_t stream);
  ~Cublas();

  /// The product of `op`, from its matrix as FP16 [product_stride(rows), columns], with FP32 sums.
  Partials multiply(const Linear& op, const Half* matrix);
  void multiply(const DenseProduct& op);

 private:
  struct Library;
  std::unique_ptr<Library> library_;
};

}  // namespace tandem::kernels::cuda
