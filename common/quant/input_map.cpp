#include "common/quant/input_map.hpp"

#include <cmath>

namespace tandem {
namespace {

/// Its matrix is symmetric, and its own inverse.
void hadamard(std::span<float> values, std::size_t size) {
  if (size == 1) return;
  for (std::size_t step = 1; step < size; step *= 2) {
    for (std::size_t first = 0; first < values.size(); first += 2 * step) {
      for (std::size_t i = first; i < first + step; ++i) {
        const float sum = values[i] + values[i + step];
        values[i + step] = values[i] - values[i + step];
        values[i] = sum;
      }
    }
  }
  const float norm = 1 / std::sqrt(static_cast<float>(size));
  for (float& value : values) value *= norm;
}

}  // namespace

void InputMap::apply(const float* x, std::span<float> mapped) const {
  for (int c = 0; c < std::ssize(mapped); ++c) {
    const int from = columns.empty() ? c : columns[c];
    mapped[c] = from < 0 ? 0 : x[from] * (factors.empty() ? 1 : factors[c]);
  }
  hadamard(mapped, hadamard_size);
}

void InputMap::restore(std::span<float> row) const {
  hadamard(row, hadamard_size);
  for (std::size_t c = 0; c < factors.size(); ++c) row[c] *= factors[c];
  if (columns.empty()) return;
  const std::vector<float> stored(row.begin(), row.end());
  for (std::size_t c = 0; c < columns.size(); ++c) row[columns[c]] = stored[c];
}

}  // namespace tandem
