// The GPU under test: how ops are timed on it, and how they get their inputs.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels/backend.hpp"
#include "kernels/bench/memory_kernels.hpp"
#include "kernels/cuda/cublas.hpp"

namespace tandem::kernels::bench {

class Card {
 public:
  Card(int device, bool force_volta);

  [[nodiscard]] Backend& backend() const { return *backend_; }
  [[nodiscard]] const cuda::Context& context() const { return cuda::context_of(*backend_); }
  [[nodiscard]] cuda::Cublas& cublas() { return cublas_; }

  /// How many copies of `bytes` an op must take turns on, so that none is still in L2 when its turn comes again.
  [[nodiscard]] int cold_copies(std::size_t bytes) const;

  /// The microseconds of one call, in a CUDA graph of calls back to back. `call` is given the copy to work on.
  [[nodiscard]] double time(int copies, const std::function<void(int)>& call) const;

  /// Names the card, and measures its ceilings.
  [[nodiscard]] std::string describe();

 private:
  std::unique_ptr<Backend> backend_;
  cuda::Cublas cublas_;
  int l2_bytes_ = 0;
};

/// Buffers on the card, which live as long as it does.
class Arena {
 public:
  explicit Arena(const Card& card) : card_(card) {}

  template <typename T>
  T* zeros(std::size_t count) {
    return reinterpret_cast<T*>(buffers_.emplace_back(card_.backend().allocate(sizeof(T) * count)).get());
  }

  template <typename T>
  T* upload(const std::vector<T>& values) {
    T* data = zeros<T>(values.size());
    card_.backend().upload(data, values.data(), sizeof(T) * values.size());
    return data;
  }

  /// Objects that are made of `Value`s, which are float or Half.
  template <typename T, typename Value = T>
  T* random(std::size_t count, float deviation = 1) {
    T* data = zeros<T>(count);
    fill_random(card_.context(), reinterpret_cast<Value*>(data), sizeof(T) * count / sizeof(Value), deviation);
    return data;
  }

  HalfRows random_rows(int rows, int columns) { return {random<Half>(std::size_t{1} * rows * columns), columns}; }

 private:
  const Card& card_;
  std::vector<Memory> buffers_;
};

}  // namespace tandem::kernels::bench
