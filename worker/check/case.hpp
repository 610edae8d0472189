// One op with fixed inputs, as the self-check runs it on two backends.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "kernels/backend.hpp"

namespace tandem::worker::self_check {

using Values = std::vector<float>;

struct Case {
  std::string op;  ///< As the user is told it.
  /// Runs on the CPU backend, where it may do less work than `trials` for the same values.
  std::function<Values(kernels::Backend&)> reference;
  /// Each result is the reference's, cut short or repeated.
  std::function<std::vector<Values>(kernels::Backend&)> trials;
};

/// A case that both backends run alike.
Case same_on_both(std::string op, const std::function<Values(kernels::Backend&)>& run);

/// Uniform around 0 with the root mean square `rms`, and the same on every machine.
Values noise(std::size_t count, int seed, float rms = 1);

/// A case's memory in one backend.
class Workspace {
 public:
  explicit Workspace(kernels::Backend& backend) : backend_(backend) {}

  template <typename T>
  T* zeros(std::size_t count) {
    return reinterpret_cast<T*>(blocks_.emplace_back(backend_.allocate(count * sizeof(T) + 1)).get());
  }

  template <typename T>
  T* copy_of(const std::vector<T>& values) {
    T* data = zeros<T>(values.size());
    backend_.upload(data, values.data(), std::span(values).size_bytes());
    return data;
  }

  kernels::HalfRows half_rows(int rows, int width) { return {zeros<Half>(std::size_t{1} * rows * width), width}; }

  /// These two zero what they read, so that an op that writes nothing cannot pass with an earlier op's result.
  Values take(kernels::HalfRows rows, int count, int columns);
  Values take(const kernels::Partials& rows, int count, int columns);

 private:
  kernels::Backend& backend_;
  std::vector<kernels::Memory> blocks_;
};

}  // namespace tandem::worker::self_check
