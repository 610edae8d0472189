#include "tests/kernels/support/device.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <utility>

#ifdef TANDEM_CUDA
#include "kernels/cuda/devices.hpp"
#endif

namespace tandem::kernels::test {
namespace {

constexpr std::size_t kGuardBytes = 1024;
constexpr std::byte kPoison{0xFF};
constexpr Half kHalfPoison{0xFFFF};
constexpr float kFloatPoison = std::bit_cast<float>(0xFFFFFFFFU);
constexpr int kSkipped = 77;

std::string backend_name() {
  const char* name = std::getenv("TANDEM_TEST_BACKEND");
  return name != nullptr ? name : "cpu";
}

[[noreturn]] void leave(int status, const std::string& reason) {
  std::cout << reason << std::endl;
  std::_Exit(status);
}

std::unique_ptr<Backend> open_backend() {
  const std::string name = backend_name();
  if (name == "cpu") return make_cpu_backend(2);
  if (name != "cuda" && name != "volta") leave(2, "Set TANDEM_TEST_BACKEND to cpu, cuda or volta, not " + name + ".");
#ifdef TANDEM_CUDA
  const cuda::DeviceList devices = cuda::list_devices();
  if (devices.usable.empty()) leave(kSkipped, "Skipped: there is no usable GPU. " + devices.problem);
  return cuda::make_backend(devices.usable.front().index, name == "volta");
#else
  leave(kSkipped, "Skipped: this build has no CUDA.");
#endif
}

std::unique_ptr<Backend>& current_backend() {
  static std::unique_ptr<Backend> current = open_backend();
  return current;
}

void fill_with_poison(std::byte* data, std::size_t bytes) {
  static const std::vector<std::byte> poison(std::size_t{4} << 20U, kPoison);
  for (std::size_t done = 0; done < bytes; done += poison.size()) {
    backend().upload(data + done, poison.data(), std::min(poison.size(), bytes - done));
  }
}

/// The backend's count covers only the work before its last download.
std::uint64_t current_saturations() {
  Buffer<int>(1).check_guards("an unused buffer");
  return backend().saturations();
}

int padded_stride(int columns) { return round_up(columns, 8) + 8; }

std::vector<Half> padded_halves(const Matrix<float>& values) {
  Matrix<Half> padded(values.rows, padded_stride(values.columns), kHalfPoison);
  for (int row = 0; row < values.rows; ++row) std::ranges::transform(values.row(row), padded[row], to_half);
  return std::move(padded.values);
}

std::vector<float> cut_into_planes(const Matrix<float>& values, const Partials& layout) {
  Matrix<float> planes(layout.planes, layout.plane_stride, kFloatPoison);
  Random random(layout.planes);
  for (int row = 0; row < values.rows; ++row) {
    const std::ptrdiff_t start = std::ptrdiff_t{row} * layout.stride;
    std::ranges::copy(values.row(row), planes[0] + start);
    for (int plane = 1; plane < layout.planes; ++plane) {
      for (std::ptrdiff_t i = start; i < start + values.columns; ++i) {
        planes[plane][i] = static_cast<float>(random.between(-128, 128)) / 64;
        planes[0][i] -= planes[plane][i];
      }
    }
  }
  return std::move(planes.values);
}

}  // namespace

Backend& backend() { return *current_backend(); }
bool on_gpu() { return backend_name() != "cpu"; }

CpuThreads::CpuThreads(int threads) : previous_(std::exchange(current_backend(), make_cpu_backend(threads))) {}
CpuThreads::~CpuThreads() { current_backend() = std::move(previous_); }

ExpectSaturations::ExpectSaturations(int count) : start_(current_saturations()), count_(count) {}

ExpectSaturations::~ExpectSaturations() {
  const std::uint64_t counted = backend().saturations() - start_;
  if (counted != count_) report(text(counted, " saturations were counted, not ", count_));
}

bool is_poison(std::span<const std::byte> bytes) {
  return std::ranges::all_of(bytes, [](std::byte byte) { return byte == kPoison; });
}

GuardedBytes::GuardedBytes(std::size_t bytes, const void* contents)
    : bytes_(bytes), memory_(backend().allocate(bytes + 2 * kGuardBytes)) {
  if (contents == nullptr) {
    fill_with_poison(memory_.get(), bytes + 2 * kGuardBytes);
    return;
  }
  fill_with_poison(memory_.get(), kGuardBytes);
  backend().upload(data(), contents, bytes);
  fill_with_poison(data() + bytes, kGuardBytes);
}

std::byte* GuardedBytes::data() const { return memory_.get() + kGuardBytes; }

void GuardedBytes::check_guards(const std::string& name) const {
  std::vector<std::byte> guard(kGuardBytes);
  backend().download(guard.data(), memory_.get(), kGuardBytes);
  if (!is_poison(guard)) report(name + ": written before its start");
  backend().download(guard.data(), data() + bytes_, kGuardBytes);
  if (!is_poison(guard)) report(name + ": written past its end");
}

HalfBuffer::HalfBuffer(int rows, int columns)
    : rows_(rows), columns_(columns), stride_(padded_stride(columns)), buffer_(std::size_t(rows) * stride_) {}

HalfBuffer::HalfBuffer(const Matrix<float>& values)
    : rows_(values.rows), columns_(values.columns), stride_(padded_stride(columns_)), buffer_(padded_halves(values)) {}

Matrix<Half> HalfBuffer::read(const std::string& name) const {
  const std::vector<Half> padded = buffer_.read(name);
  Matrix<Half> values(rows_, columns_);
  for (int row = 0; row < rows_; ++row) {
    const Half* start = padded.data() + std::ptrdiff_t{row} * stride_;
    std::copy_n(start, columns_, values[row]);
    if (!is_poison(start + columns_, stride_ - columns_)) report(text(name, ": written past the end of row ", row));
  }
  return values;
}

PlanesBuffer::PlanesBuffer(const Matrix<float>& values, int planes)
    : layout_{nullptr, padded_stride(values.columns), planes, values.rows * padded_stride(values.columns) + 8},
      buffer_(cut_into_planes(values, layout_)) {}

Partials PlanesBuffer::view(int first_row) const {
  Partials view = layout_;
  view.data = buffer_.data() + std::ptrdiff_t{first_row} * layout_.stride;
  return view;
}

Matrix<float> read_partials(const Partials& partials, int rows, int columns) {
  Matrix<float> sums(rows, columns);
  Matrix<float> plane(rows, partials.stride);
  for (int index = 0; index < partials.planes; ++index) {
    backend().download(plane[0], partials.data + std::ptrdiff_t{index} * partials.plane_stride,
                       (plane.values.size() - partials.stride + columns) * sizeof(float));
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column) sums[row][column] += plane[row][column];
    }
  }
  return sums;
}

void expect_written_rows(const std::string& what, const Matrix<Half>& out, std::span<const SequenceRows> sequences) {
  const int width = out.rows / static_cast<int>(sequences.size());
  for (int row = 0; row < out.rows; ++row) {
    if (row % width >= sequences[row / width].rows) {
      if (!is_poison(out[row], out.columns)) return report(text(what, ": padding row ", row, " was written"));
      continue;
    }
    for (int column = 0; column < out.columns; ++column) {
      if (std::isfinite(to_float(out[row][column]))) continue;
      const char* fault = is_poison(out[row] + column) ? "was not written" : "is not finite";
      return report(text(what, ": [", row, ", ", column, "] ", fault));
    }
  }
}

std::string describe_batch(std::span<const SequenceRows> sequences, int width) {
  std::string description = text("width ", width);
  for (const SequenceRows& sequence : sequences) {
    description += text(" {slot ", sequence.slot, " at ", sequence.position, ": ", sequence.rows, " rows",
                        sequence.replay > 0 ? text(", replay ", sequence.replay) : "", "}");
  }
  return description;
}

}  // namespace tandem::kernels::test
