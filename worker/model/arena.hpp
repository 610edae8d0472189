#pragma once

#include <cstddef>

#include "common/limits.hpp"
#include "kernels/views.hpp"

namespace tandem::worker {

/// Hands out the parts of one allocation. With a null base it only counts their bytes, so the code that lays memory out
/// also measures it.
class Arena {
 public:
  explicit Arena(std::byte* base) : base_(base) {}

  template <typename T>
  T* take(std::size_t rows, std::size_t columns = 1) {
    constexpr std::size_t kAlignment = 256;
    const std::size_t offset = bytes_;
    bytes_ += round_up(rows * columns * sizeof(T), kAlignment);
    return base_ != nullptr ? reinterpret_cast<T*>(base_ + offset) : nullptr;
  }

  kernels::HalfRows take_rows(int rows, int width) { return {take<Half>(rows, width), width}; }

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  std::byte* base_;
  std::size_t bytes_ = 0;
};

}  // namespace tandem::worker
