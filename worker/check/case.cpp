#include "worker/check/case.hpp"

#include <numbers>
#include <random>

namespace tandem::worker::self_check {

Case same_on_both(std::string op, const std::function<Values(kernels::Backend&)>& run) {
  return {std::move(op), run, [run](kernels::Backend& backend) { return std::vector<Values>{run(backend)}; }};
}

Values noise(std::size_t count, int seed, float rms) {
  constexpr std::size_t kPeriod = 65521;  // A prime, so that no two rows or heads are alike.
  constexpr std::size_t kSeedStep = 7919;
  static const Values period = [] {
    std::mt19937 random;
    Values values(kPeriod);
    for (float& value : values) value = std::numbers::sqrt3_v<float> * (static_cast<float>(random()) * 0x1p-31F - 1);
    return values;
  }();
  Values values(count);
  std::size_t next = seed * kSeedStep % kPeriod;
  for (float& value : values) {
    value = rms * period[next];
    if (++next == kPeriod) next = 0;
  }
  return values;
}

Values Workspace::take(kernels::HalfRows rows, int count, int columns) {
  std::vector<Half> halves(std::size_t{1} * count * rows.stride);
  backend_.download(halves.data(), rows.data, std::span(halves).size_bytes());
  backend_.zero(rows.data, std::span(halves).size_bytes());
  const kernels::HalfRows copy{halves.data(), rows.stride};
  Values values;
  values.reserve(halves.size());
  for (int row = 0; row < count; ++row) {
    for (const Half value : std::span(copy.row(row), columns)) values.push_back(to_float(value));
  }
  return values;
}

Values Workspace::take(const kernels::Partials& rows, int count, int columns) {
  Values planes(std::size_t{1} * (rows.planes - 1) * rows.plane_stride + std::size_t{1} * count * rows.stride);
  backend_.download(planes.data(), rows.data, std::span(planes).size_bytes());
  backend_.zero(const_cast<float*>(rows.data), std::span(planes).size_bytes());
  kernels::Partials copy = rows;
  copy.data = planes.data();
  Values values;
  values.reserve(std::size_t{1} * count * columns);
  for (int row = 0; row < count; ++row) {
    for (int column = 0; column < columns; ++column) values.push_back(copy.at(row, column));
  }
  return values;
}

}  // namespace tandem::worker::self_check
