#pragma once

#include <cstddef>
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

/// Matrices of one shape, a `pitch` of values apart.
template <typename T>
struct Stack {
  T* data = nullptr;
  int stride = 0;  ///< Between rows.
  std::ptrdiff_t pitch = 0;
};

/// `count` products y = scale x matrix^T, with FP32 sums.
struct StackedProduct {
  int count = 0;
  int rows = 0;
  int outputs = 0;
  int columns = 0;
  Stack<Half> x;
  Stack<Half> matrix;  ///< Each [outputs, columns].
  float scale = 1;
  bool accumulate = false;  ///< Adds to y.
};

/// The large products of a prefill and of the vision tower.
class Cublas {
 public:
  explicit Cublas(cudaStream_t stream);
  ~Cublas();

  void multiply(const HalfProduct& op);
  /// `T` is Half or float.
  template <typename T>
  void multiply(const StackedProduct& op, const Stack<T>& y);

 private:
  struct Library;
  std::unique_ptr<Library> library_;
};

}  // namespace tandem::kernels::cuda
