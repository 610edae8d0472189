// The backend under test, and buffers in its memory. Bytes that an op must neither read nor write are poison: all
// ones, which is NaN in FP16 and FP32, and -1 as an integer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/backend.hpp"
#include "tests/kernels/support/cases.hpp"
#include "tests/kernels/support/data.hpp"

namespace tandem::kernels::test {

inline constexpr float kEpsilon = 1e-6F;

/// The one that TANDEM_TEST_BACKEND names: cpu (the default), cuda or volta. Exits with 77 if there is no such GPU.
Backend& backend();
bool on_gpu();

/// Makes a CPU backend with this many threads the one under test, for as long as it lives.
class CpuThreads {
 public:
  explicit CpuThreads(int threads);
  ~CpuThreads();

 private:
  std::unique_ptr<Backend> previous_;
};

/// Makes the backend use a route's stand-in, for as long as it lives.
class AvoidRoute {
 public:
  explicit AvoidRoute(const std::string& name) {
    const std::vector<std::string> routes = backend().optional_routes();
    if (std::ranges::find(routes, name) == routes.end()) throw std::invalid_argument("there is no route " + name);
    backend().avoid_routes({name});
  }
  ~AvoidRoute() { backend().avoid_routes({}); }
};

/// Reports on destruction unless the backend has counted this many saturations since construction.
class ExpectSaturations {
 public:
  explicit ExpectSaturations(int count);
  ~ExpectSaturations();

 private:
  std::uint64_t start_;
  std::uint64_t count_;
};

bool is_poison(std::span<const std::byte> bytes);

template <typename T>
bool is_poison(const T* values, std::size_t count = 1) {
  return is_poison(std::as_bytes(std::span(values, count)));
}

/// Memory between two guards of poison.
class GuardedBytes {
 public:
  /// Holds poison if `contents` is null.
  GuardedBytes(std::size_t bytes, const void* contents);

  [[nodiscard]] std::byte* data() const;
  void check_guards(const std::string& name) const;

 private:
  std::size_t bytes_;
  Memory memory_;
};

template <typename T>
class Buffer {
 public:
  explicit Buffer(std::size_t count) : count_(count), bytes_(count * sizeof(T), nullptr) {}
  explicit Buffer(const std::vector<T>& values) : count_(values.size()), bytes_(count_ * sizeof(T), values.data()) {}

  [[nodiscard]] T* data() const { return reinterpret_cast<T*>(bytes_.data()); }
  void check_guards(const std::string& name) const { bytes_.check_guards(name); }

  [[nodiscard]] std::vector<T> read(const std::string& name) const {
    check_guards(name);
    std::vector<T> values(count_);
    backend().download(values.data(), data(), count_ * sizeof(T));
    return values;
  }

 private:
  std::size_t count_;
  GuardedBytes bytes_;
};

/// FP16 rows with poison between them.
class HalfBuffer {
 public:
  HalfBuffer(int rows, int columns);
  explicit HalfBuffer(const Matrix<float>& values);

  [[nodiscard]] HalfRows view() const { return {buffer_.data(), stride_}; }
  /// Also checks the poison around the rows.
  [[nodiscard]] Matrix<Half> read(const std::string& name) const;

 private:
  int rows_;
  int columns_;
  int stride_;
  Buffer<Half> buffer_;
};

/// FP32 rows cut into random planes, with poison between the rows. Values on_grid() are the exact sum of theirs.
class PlanesBuffer {
 public:
  PlanesBuffer(const Matrix<float>& values, int planes);

  [[nodiscard]] Partials view(int first_row = 0) const;

 private:
  Partials layout_;
  Buffer<float> buffer_;
};

/// Adds up the planes in order.
Matrix<float> read_partials(const Partials& partials, int rows, int columns);

/// Checks that the rows of a batch's sequences are finite, and that its padding rows still hold poison.
void expect_written_rows(const std::string& what, const Matrix<Half>& out, std::span<const SequenceRows> sequences);

/// Such as "width 4 {slot 0 at 17: 3 rows, replay 2}".
std::string describe_batch(std::span<const SequenceRows> sequences, int width);

}  // namespace tandem::kernels::test
